"""Reading which policy wrote each answer in a file of generations, and how the file rates it."""

import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from ordray.cache.corpus import Corpus
from ordray.config import Config
from ordray.data import cells
from ordray.data.reading import read_responses
from ordray.data.records.responses import Response
from ordray.data.schema.columns.roles import spelling
from ordray.data.schema.layouts.expansion import standing
from ordray.data.turns import plain
from ordray.errors import BadRow, UserError, suggestion
from ordray.evaluation.policies.answers import PolicyAnswers, shared_prompts
from ordray.logs import log
from ordray.metrics.selection import scaled_ranks
from ordray.metrics.variety import WORDING, wording

_NAMING_COLUMNS = ("policy", "checkpoint")
_GOLD_ROLES = ("gold", "ratings", "ranks")
_ANSWER = np.dtype(
    [
        ("policy", int),
        ("prompt", np.uint64),
        ("row", int),
        ("wording", WORDING),
        *((role, float) for role in _GOLD_ROLES),
    ]
)


@dataclass(frozen=True, kw_only=True)
class PolicyFile:
    """The policies' answers to the prompts that they share, in the file's order and not yet scored."""

    policies: dict[str, PolicyAnswers]
    """An answer's `row` is its index in the corpus."""
    baseline: str
    prompts: int
    unshared_prompts: int
    unnamed_answers: int
    gold_column: str | None

    def scored(self, scores: np.ndarray) -> dict[str, PolicyAnswers]:
        """Return the answers with their scores, given one for each row of the corpus."""
        return {name: replace(answers, score=scores[answers.row]) for name, answers in self.policies.items()}


def read_policies(config: Config, corpus: Corpus) -> PolicyFile | None:
    """Return the policies of a file of generations; None unless it names several that share a prompt."""
    row_of = {name: row for row, name in enumerate(corpus.pairs.id)}
    index_of: dict[tuple[str, ...], int] = {}  # of each policy, by the cells that name it
    unnamed = 0

    def named_answers() -> Iterator[tuple[object, ...]]:
        nonlocal unnamed
        for response in read_responses(config.data, corpus.options):
            if response.id not in row_of:  # `data.max_pairs` left it out
                continue
            naming = _naming_cells(response, only_models="models" in config.data.columns)
            if not any(naming):
                unnamed += 1
                continue
            policy = index_of.setdefault(naming, len(index_of))
            values = [_value(response, role) for role in _GOLD_ROLES]
            yield policy, response.prompt_key, row_of[response.id], wording(plain(response.response)), *values

    answers = np.fromiter(named_answers(), _ANSWER)
    names = _names(list(index_of))
    baseline = config.evaluate.baseline
    if len(names) < 2:
        _refuse_baseline(config, "names no two policies in a column `model`, `policy` or `checkpoint`")
        return None
    if baseline is not None and baseline not in names:
        hint = suggestion(baseline, names)
        raise UserError(f"evaluate.baseline is {baseline}, but {config.data.name} has no such policy. {hint}")

    gold_role, gold = _gold(answers, config)
    policies = {}
    for index, name in enumerate(names):
        is_its = answers["policy"] == index
        own = answers[is_its]
        unscored = np.full(len(own), np.nan)
        policies[name] = PolicyAnswers(own["prompt"], unscored, gold[is_its], own["wording"], own["row"])
    shared = shared_prompts(policies)
    if not len(shared):
        _refuse_baseline(config, "has no prompt that all its policies answered")
        log.info("The %s policies are not compared, since no prompt has an answer from all of them", len(names))
        return None
    return PolicyFile(
        policies={name: own.to(shared) for name, own in policies.items()},
        baseline=baseline or names[0],
        prompts=len(shared),
        unshared_prompts=len(np.unique(answers["prompt"])) - len(shared),
        unnamed_answers=unnamed,
        gold_column=gold_role and corpus.pairs.reading["columns"].get(gold_role, gold_role),
    )


def _refuse_baseline(config: Config, reason: str) -> None:
    """Raise UserError if the user has asked for a comparison, which the data does not allow."""
    if config.evaluate.baseline is not None:
        raise UserError(f"evaluate.baseline is set, but {config.data.name} {reason}. Check data.columns.models.")


def _naming_cells(response: Response, only_models: bool) -> tuple[str, ...]:
    """Return the response's model, policy and checkpoint; each is empty if the row has none."""
    model = cells.name(response.by_role.get("models"))
    if only_models:
        return (model,)
    spelled = {spelling(name): cell for name, cell in response.others.items()}
    return (model, *(cells.name(spelled.get(column)) for column in _NAMING_COLUMNS))


def _names(namings: list[tuple[str, ...]]) -> list[str]:
    """Name each policy by the cells that differ between policies, or by all cells if those names would not do."""
    differs = [len(set(column)) > 1 for column in zip(*namings, strict=True)]
    short = ["/".join(filter(None, itertools.compress(naming, differs))) for naming in namings]
    if all(short) and len(set(short)) == len(short):
        return short
    return ["/".join(naming).rstrip("/") for naming in namings]


def _value(response: Response, role: str) -> float:
    """Return the response's rating, or its rank negated; NaN if it has none."""
    cell = response.by_role.get(role)
    if role == "gold":  # which may just as well hold reference answers
        number = cells.as_number(cells.name(cell))
        return math.nan if number is None else number
    try:
        return -standing(cell, role)
    except BadRow as error:
        fix = f"Mend the row, or ignore the column with data.columns.{role}=null."
        raise UserError(f"{response.place}: {error}. {fix}") from None


def _gold(answers: np.ndarray, config: Config) -> tuple[str | None, np.ndarray]:
    """Return the role of the column that rates the answers, and its values, with ranks scaled from 0 to 1."""
    named_first = sorted(_GOLD_ROLES, key=lambda role: role not in config.data.columns)
    for role in named_first:
        values = answers[role].copy()
        is_known = ~np.isnan(values)
        if not is_known.any():
            continue
        ranks = scaled_ranks(answers["prompt"][is_known], values[is_known])
        if role == "gold" and not (abs(ranks - 0.5) > 0).any():  # alike for a prompt's answers, so it is the reference
            continue
        if role == "ranks":
            values[is_known] = ranks
        return role, values
    return None, np.full(len(answers), np.nan)
