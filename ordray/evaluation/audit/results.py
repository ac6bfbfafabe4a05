"""What an audit finds, and the contents of audit.json."""

from dataclasses import dataclass, field

from ordray.documents import flattened
from ordray.evaluation.audit.batches import Batch
from ordray.evaluation.audit.judges import ModelRater
from ordray.evaluation.audit.systems import System
from ordray.metrics.figure import Figure
from ordray.metrics.paired import Difference


@dataclass(frozen=True, kw_only=True)
class Counts:
    pairs: int
    votes: int
    raters: int


@dataclass(frozen=True, kw_only=True)
class Disputed:
    """A pair with votes for each side. Its texts are shortened, and absent if the data has none."""

    id: str
    for_a: int
    ties: int
    for_b: int
    prompt: str | None = None
    response_a: str | None = None
    response_b: str | None = None


@dataclass(frozen=True, kw_only=True)
class Findings:
    """The figures of the votes as a whole, and the tables that go with them."""

    counts: Counts
    alpha: Figure
    ceiling: Figure
    first_side: Figure
    longer_side: Figure
    exclude_raters: list[str]
    """Names of the raters whose verdict is doubtful."""
    model_raters: list[ModelRater] = field(default_factory=list)
    batches: list[Batch] = field(default_factory=list)
    """A row for each file or source, if the votes came in several."""
    systems: list[System]
    disputed: list[Disputed]


@dataclass(frozen=True, kw_only=True)
class Coverage:
    """What the data has and lacks, which bounds what the findings can say."""

    pairs_with_several_raters: int
    pairs_in_files_without_votes: int
    has_model_raters: bool
    audits_models: bool
    """Whether the findings are of models' votes, as they are where no person voted."""
    names_raters: bool
    has_shown_order: bool
    has_texts: bool
    names_systems: bool
    n_systems: int
    """The number of systems that met another. There is no table of them if they are too many."""
    systems_need_prior: bool


@dataclass(frozen=True, kw_only=True)
class Suspect:
    """A pair whose label the head contradicts: a row of suspects.csv."""

    id: str
    label: float
    predicted: float
    votes: str
    prompt: str
    response_a: str
    response_b: str


@dataclass(frozen=True, kw_only=True)
class Suspects:
    accuracy: float | None
    """The head's accuracy, on pairs of groups that it was not fitted on."""
    against_coin: Difference
    """Its cross-entropy there, minus a coin's."""
    listed: int
    shown: list[Suspect]
    """The first rows of suspects.csv, with their texts shortened."""


@dataclass(frozen=True, kw_only=True)
class Audit:
    """Contents of audit.json. An old one has no `decision` and no `next`."""

    decision: str | None = None
    next: str | None = None
    verdict: str
    findings: Findings = flattened()
    notes: list[str]
    """Sentences on what cannot be known from this data, and why."""
    suspects: Suspects | None = None
