"""Every config key, with its default and meaning. The longest sections are in `data.py` and `training.py`."""

import ipaddress
from typing import Annotated, Any, Literal, Self

from pydantic import (
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    field_validator,
    model_validator,
)

from ordray.config.data import Data
from ordray.config.section import Auto, Section, Share, Trait
from ordray.config.training import Loss, Model, Train
from ordray.errors import redact

Aggregate = Literal["mean", "single", "majority", "unanimous", "dawid-skene"]
MetricName = Literal["calibrated_cross_entropy", "cross_entropy", "accuracy", "brier", "ece"]


class Oracle(Section):
    model: str | None = None
    """A reward model, or a finished run, that scores the responses."""
    temperature: PositiveFloat | Auto = "auto"
    """Divides the oracle's margins. `auto` is 1 over its calibration, or else makes half of 3-level labels ties."""
    actors: Annotated[PositiveInt | None, Trait.MAY_DIFFER] = None
    """Most model copies in any scoring pass; unset, as many as the cluster can hold."""
    gpus: Annotated[NonNegativeFloat | Auto, Trait.MAY_DIFFER] = "auto"
    """GPUs for each scoring actor; above 1, the model is spread over them. `auto` is the fewest that hold it."""

    @field_validator("gpus")
    @classmethod
    def _whole_above_one(cls, gpus: float | str) -> float | str:
        if isinstance(gpus, float) and gpus > 1 and gpus % 1:
            raise ValueError("above 1, give a whole number")
        return gpus


class Judge(Section):
    model: str | None = None
    """A causal language model; or with `url`, the name of a model that the server has."""
    url: str | None = None
    """An OpenAI-compatible server, such as `https://api.openai.com/v1`. The key comes from `OPENAI_API_KEY`."""
    prompt: str | None = None
    """Your own rubric. It may place `{prompt}`, `{response_a}` and `{response_b}`; the options follow it."""
    scale: Literal["binary", "3-level", "5-level"] | Annotated[list[Share], Field(max_length=24)] = "binary"
    """The levels that the judge chooses from: a name, or a list."""
    probabilities: Literal["auto", "never"] = "auto"
    """`auto` reads a vote from the verdicts' probabilities where they are of use. `never` samples every vote."""
    samples: PositiveInt = 3
    """Answers for each vote that is sampled."""
    timeout: Annotated[PositiveFloat, Trait.MAY_DIFFER] = 300.0
    """Seconds to wait for a server's answer before asking again."""
    max_requests: Annotated[NonNegativeInt | None, Trait.MAY_DIFFER] = None
    """The most that one command sends, retries included."""
    concurrency: Annotated[PositiveInt, Trait.MAY_DIFFER] = 8
    """Requests in flight at once."""


class Labels(Section):
    source: Literal["auto", "oracle", "votes", "given"] = "auto"
    """Where training labels come from. `auto`: `oracle.model`, else each pair's votes, scores or label."""
    scale: Literal["soft", "binary", "3-level", "5-level"] | list[Share] = "soft"
    """The levels that a label may take: a name, or a list."""
    rounding: Literal["sample", "nearest"] = "sample"
    """How a share becomes a level: an unbiased draw, or the nearest level."""
    draws: PositiveInt = 1
    """Average this many draws for each label."""
    resample: bool = False
    """Draw the labels again for each epoch."""
    aggregate: Aggregate = "mean"
    """How a pair's votes become one share."""
    prior: NonNegativeFloat = 5.0
    """Dawid-Skene and `raykar`: the weight, in votes, that pulls each rater toward the pooled confusion matrix."""
    exclude_raters: list[str] = []
    """Raters whose votes are left out of the training labels."""
    judge: Literal["calibrated", "soft", "hard", "ignore"] = "calibrated"
    """How model raters' votes are used. `calibrated` is `soft` unless people judged 10 of their training pairs."""
    people_pairs: NonNegativeInt | None = None
    """Only so many training pairs keep people's votes. At 0, all serve to calibrate a judge, and for nothing else."""
    votes_per_pair: PositiveInt | None = None
    """Keep at most so many of people's votes on each pair."""
    drop_ties_by: Aggregate | None = None
    """Leave out the training pairs that this aggregate calls ties, so that arms can train on the same pairs."""
    drop_ties: bool = False
    """Leave out training pairs whose label is 0.5."""
    tied_ratio: Share | None = None
    """Pick the training set so that this share of it are ties. Implies three levels."""
    train_size: PositiveInt | None = None
    """Train on exactly this many pairs."""
    train_share: Annotated[float, Field(gt=0, le=1)] = 1.0
    """Train on this share of the training groups. With one seed, a share holds every smaller one."""

    @field_validator("scale")
    @classmethod
    def _sorted_levels(cls, scale: str | list[float]) -> str | list[float]:
        if isinstance(scale, str):
            return scale
        if len(set(scale)) < 2:
            raise ValueError("a scale needs at least two different levels")
        return sorted(set(scale))


class Evaluate(Section):
    against: Literal["auto", "votes", "oracle", "given"] = "auto"
    """The targets of held-out pairs. `auto` takes the first there is."""
    sets: dict[str, Data] = {}
    """More data to report accuracy on: name → path, or name → a `data` section. A list of paths also does."""
    trained_on: Literal["leave-out", "keep"] = "leave-out"
    """What `evaluate` and `evaluate.sets` do with pairs whose prompt the model trained on."""
    baseline: Annotated[str | None, Trait.MAY_DIFFER] = None
    """The policy that `score` compares the others with; unset, the file's first."""
    generations: Annotated[PositiveInt | None, Trait.MAY_DIFFER] = None
    """How many held-out prompts a DPO policy and its reference answer, for the policy's win rate."""
    oracle: Annotated[str | None, Trait.MAY_DIFFER] = None
    """The reward model that scores those answers."""
    max_new_tokens: Annotated[PositiveInt, Trait.MAY_DIFFER] = 256
    """The most tokens in such an answer."""

    @field_validator("sets", mode="before")
    @classmethod
    def _paths_as_sections(cls, sets: Any) -> Any:
        """Expand the short forms of `sets` (a path, a list of paths, name → path) into name → `data` section.

        A bare path is named after its file, and a set that is null is dropped.
        """
        if isinstance(sets, str):
            sets = [sets]
        if isinstance(sets, list):
            sets = _by_file_name(sets)
        if not isinstance(sets, dict):
            return sets or {}  # null means none, and pydantic refuses anything else

        sections = {}
        for name, data in sets.items():
            if isinstance(data, str):
                sections[name] = {"path": data}
            elif data is not None:
                sections[name] = data
        return sections


def _by_file_name(paths: list[object]) -> dict[str, object]:
    """Return each path under the name of its file, without extensions. Raise ValueError if two have the same."""
    names = [str(path).rstrip("/").rsplit("/")[-1].split(".")[0] for path in paths]
    if len(set(names)) < len(names):
        raise ValueError("two sets have the same file name; name them, as in {first: PATH, second: PATH}")
    return dict(zip(names, paths, strict=True))


class Audit(Section):
    suspects: PositiveInt | None = None
    """List this many pairs whose labels a linear head on `model.name` doubts most."""


class Check(Section):
    prompts: PositiveInt = 200
    """Edit one answer to each of at most so many prompts."""
    wordings: Literal["auto", "usual", "spare"] = "auto"
    """Which of two sets of wordings the edits use. `auto` is `spare` for a model that was trained on edits."""


class Dimension(Section):
    grid: Annotated[list[Any], Field(min_length=1)] | None = None
    uniform: tuple[float, float] | None = None
    loguniform: tuple[PositiveFloat, PositiveFloat] | None = None

    @model_validator(mode="before")
    @classmethod
    def _list_as_grid(cls, value: Any) -> Any:
        if isinstance(value, list):
            return {"grid": value}
        return value

    @model_validator(mode="after")
    def _one_kind(self) -> Self:
        if [self.grid, self.uniform, self.loguniform].count(None) != 2:
            raise ValueError("give exactly one of grid, uniform and loguniform")
        bounds = self.uniform or self.loguniform
        if bounds and bounds[0] >= bounds[1]:
            raise ValueError("give the lower bound first")
        return self


class Sweep(Section):
    arms: Annotated[dict[str, dict[str, object]], Trait.MAY_DIFFER] = {}
    """The alternatives to compare: name → dotted overrides. The first is the baseline."""
    space: dict[str, Dimension] = {}
    """Settings tuned within each arm: dotted key → `{grid: […]}`, `{uniform: [a, b]}` or `{loguniform: [a, b]}`."""
    seeds: Annotated[PositiveInt | Annotated[list[int], Field(min_length=1)], Trait.MAY_DIFFER] = 5
    """A list, or `n` for 0 to n-1."""
    search: Literal["grid", "random", "optuna", "race"] = "grid"
    """How settings are picked. `race` runs the seeds in rounds, and keeps each arm's better half after each."""
    samples: PositiveInt = 8
    """Settings that are tried in each arm, unless all of a grid are."""
    metric: MetricName = "calibrated_cross_entropy"
    """The validation metric by which settings and the best arm are chosen."""
    early_stopping: bool = False
    """Stop a trial whose curve is worse than the median of its arm and seed."""
    launcher: Annotated[Literal["auto", "ray-train"], Trait.MAY_DIFFER] = "auto"
    """`auto` runs one-worker trials inside reused Tune actors; `ray-train` gives every trial a Ray Train run."""
    concurrency: Annotated[PositiveInt | None, Trait.MAY_DIFFER] = None
    """Most trials at once; unset, as many as the cluster can hold."""
    mlflow: Annotated[str | None, Trait.MAY_DIFFER] = None
    """An MLflow tracking URI to log trials to."""
    wandb: Annotated[str | None, Trait.MAY_DIFFER] = None
    """A Weights & Biases project to log trials to."""

    @property
    def named_arms(self) -> dict[str, dict[str, object]]:
        """Return the arms by name. A sweep without arms has one, `default`, with no overrides."""
        return self.arms or {"default": {}}

    @field_validator("arms", mode="before")
    @classmethod
    def _empty_arms(cls, arms: Any) -> Any:
        if isinstance(arms, dict):
            return {name: overrides or {} for name, overrides in arms.items()}
        return arms

    @field_validator("arms", "space")
    @classmethod
    def _no_secrets(cls, swept: dict[str, Any]) -> dict[str, Any]:
        for name, settings in swept.items():
            if redact(str(settings)) != str(settings):
                raise ValueError(
                    f"{name} has a secret in a URL, and swept values are stored in trials' names and tables. Give the "
                    "secret in the environment, or download the file first"
                )
        return swept

    @field_validator("seeds")
    @classmethod
    def _distinct(cls, seeds: int | list[int]) -> int | list[int]:
        if isinstance(seeds, list) and len(set(seeds)) < len(seeds):
            raise ValueError("list each seed once")
        return seeds


class Serve(Section):
    host: str = "127.0.0.1"
    """The address to listen at. Any but loopback needs `ORDRAY_API_KEY` or `serve.allow_anonymous`."""
    port: int = Field(default=8000, ge=1, le=65535)
    """The port to listen at."""
    replicas: PositiveInt = 1
    """Copies of the model. Each has `oracle.gpus`."""
    standardize: bool = False
    """Give scores less the mean of the run's held-out ones, over their spread."""
    allow_anonymous: bool = False
    """Ask for no key, on any host."""

    @property
    def is_loopback(self) -> bool:
        try:
            return ipaddress.ip_address(self.host).is_loopback
        except ValueError:
            return self.host == "localhost"

    @property
    def url(self) -> str:
        if ":" in self.host:  # an IPv6 address
            return f"http://[{self.host}]:{self.port}"
        return f"http://{self.host}:{self.port}"


class Nodes(Section):
    cpus: PositiveInt
    gpus: NonNegativeInt = 0
    count: PositiveInt
    gpu_memory_gb: PositiveFloat | None = None


class Cluster(Section):
    address: str | None = None
    """A Ray cluster to join. Unset: the one in `RAY_ADDRESS` or of the Ray job, else a private local one."""
    can_add: list[Nodes] = []
    """Nodes that KubeRay can add, as `[{cpus: 32, gpus: 4, count: 8, gpu_memory_gb: 80}]`."""
    file: str | None = None
    """The `cluster.yaml` that a dry run plans for."""
    dashboard: bool = False
    """Serve the private cluster's dashboard, on loopback."""
    retries: NonNegativeInt = 3
    """How often a failed run or trial is tried again with no new checkpoint in between."""


class Config(Section):
    """The settings of every command."""

    seed: Annotated[int, Trait.SHARED] = 0
    """Decides the split, the label draws, new weights and the order of the steps."""
    output: Annotated[str | None, Trait.SHARED, Trait.MAY_DIFFER] = None
    """Folder or URI for the results; unset, `runs/COMMAND-HASH`."""
    cache: Annotated[str | None, Trait.SHARED, Trait.MAY_DIFFER] = None
    """Folder or URI for texts, tokens and scores; unset, `~/.cache/ordray`, or `cache` beside a remote `output`."""
    trust_remote_code: Annotated[bool, Trait.SHARED] = False
    """Run the code that comes with a model."""
    data: Annotated[Data, Trait.SHARED] = Data()
    oracle: Oracle = Oracle()
    judge: Judge = Judge()
    labels: Labels = Labels()
    model: Model = Model()
    loss: Loss = Loss()
    train: Train = Train()
    evaluate: Annotated[Evaluate, Trait.SHARED] = Evaluate()
    audit: Annotated[Audit, Trait.SHARED, Trait.MAY_DIFFER] = Audit()
    check: Annotated[Check, Trait.SHARED] = Check()
    sweep: Annotated[Sweep, Trait.SHARED] = Sweep()
    serve: Annotated[Serve, Trait.SHARED, Trait.MAY_DIFFER] = Serve()
    cluster: Annotated[Cluster, Trait.SHARED, Trait.MAY_DIFFER] = Cluster()
