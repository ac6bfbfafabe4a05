"""The evidence on two questions that a sweep's arms can ask: did a source help, and would more labels help?"""

import itertools
import math
from collections.abc import Iterator
from typing import NamedTuple

from ordray.config import Config, override
from ordray.config.loading import flatten
from ordray.config.schema import MetricName
from ordray.data.types import Pairs
from ordray.evaluation.audit import agreement, jackknife
from ordray.evaluation.sweep_results import LabelCurve, SourceEffect
from ordray.labels.model_raters import people_votes
from ordray.labels.votes import mean_by_rater
from ordray.metrics.paired import Difference, Terms, compare
from ordray.sweeps.ledger import Chosen, Ledger
from ordray.sweeps.terms import arm_terms, terms_without_source

_METRIC: MetricName = "calibrated_cross_entropy"
_ALL_SOURCES = ""


class _Step(NamedTuple):
    """Two arms whose settings differ only in one number, and their values of it."""

    lower_arm: str
    higher_arm: str
    lower: float
    higher: float


def source_effects(config: Config, ledger: Ledger, chosen: dict[str, Chosen], pairs: Pairs) -> list[SourceEffect]:
    """Return, for each entry of `data.sources`, how the test metric changes when that source gets more weight.

    It compares two of the sweep's arms that differ only in that weight: the two whose weights lie furthest apart.
    `chosen` has each arm's best trial for each seed. The main comparison is on the other sources' test pairs, so that
    a bad source does not judge itself.
    """
    if len(config.data.sources) < 2:
        return []
    widest: dict[str, _Step] = {}
    on_other_sources: dict[str, tuple[Terms, Terms]] = {}
    for source in config.data.sources:
        # A step is two arms that differ only in this key.
        steps = list(_steps(config, arms=list(chosen), key=f"data.sources.{source}.weight"))
        if not steps:
            continue
        widest[source] = max(steps, key=lambda step: step.higher - step.lower)
        less = terms_without_source(ledger, chosen[widest[source].lower_arm], source)
        more = terms_without_source(ledger, chosen[widest[source].higher_arm], source)
        if less and more:
            on_other_sources[source] = (less[_METRIC], more[_METRIC])

    effects = []
    for source, others in compare(on_other_sources, lower_is_better=True).items():
        step = widest[source]
        by_source = _differences_by_source(config, ledger, less=chosen[step.lower_arm], more=chosen[step.higher_arm])
        overall = by_source.pop(_ALL_SOURCES)
        effects.append(
            SourceEffect(
                source=source,
                by_rule=source in pairs.source[pairs.by_rule],  # it has pairs that `ordray check` made and labelled
                less=step.lower_arm,
                more=step.higher_arm,
                weight=step.lower,
                others=others,
                overall=overall,
                sources=by_source,
            )
        )
    return effects


def _differences_by_source(config: Config, ledger: Ledger, less: Chosen, more: Chosen) -> dict[str, Difference]:
    """Return one arm's metric minus another's, on all test pairs and on those of each source that has any."""
    rivals = {}
    for source in (_ALL_SOURCES, *config.data.sources):
        first = arm_terms(ledger, less, source)[_METRIC]
        second = arm_terms(ledger, more, source)[_METRIC]
        if len(first.pair):
            rivals[source] = (first, second)
    return compare(rivals, lower_is_better=True)


def label_curve(config: Config, ledger: Ledger, chosen: dict[str, Chosen], pairs: Pairs) -> LabelCurve | None:
    """Return whether more labels help, by comparing the sweep's two arms with the largest `labels.train_share`.

    Return None unless all arms differ in that key alone. `chosen` has each arm's best trial for each seed.
    """
    # A step is two arms that differ only in this key.
    steps = list(_steps(config, arms=list(chosen), key="labels.train_share"))
    every_two_arms_are_a_step = len(steps) == math.comb(len(chosen), 2)
    if not (steps and every_two_arms_are_a_step):
        return None
    share_of = {step.lower_arm: step.lower for step in steps} | {step.higher_arm: step.higher for step in steps}
    shares = {arm: share_of[arm] for arm in sorted(share_of, key=share_of.__getitem__)}

    *_, smaller_arm, largest_arm = shares
    smaller = arm_terms(ledger, chosen[smaller_arm])[_METRIC]
    largest = arm_terms(ledger, chosen[largest_arm])[_METRIC]
    (last_step,) = compare({largest_arm: (smaller, largest)}, lower_is_better=True).values()

    ceiling = jackknife.unknown()  # the best accuracy that the raters' disagreement allows
    votes = people_votes(pairs)
    if votes:
        ceiling = agreement.ceiling(mean_by_rater(votes), jackknife.clusters_of(pairs))
    return LabelCurve(shares=shares, last_step=last_step, ceiling=ceiling)


def _steps(config: Config, arms: list[str], key: str) -> Iterator[_Step]:
    """Yield each two arms whose settings differ only in the number `key`."""
    settings = {arm: flatten(override(config, config.sweep.named_arms[arm])) for arm in arms}
    for one, other in itertools.combinations(arms, 2):
        differing = [name for name, value in settings[one].items() if value != settings[other].get(name)]
        if differing == [key]:
            values = {arm: float(str(settings[arm][key])) for arm in (one, other)}
            lower_arm, higher_arm = sorted(values, key=values.__getitem__)
            yield _Step(lower_arm, higher_arm, lower=values[lower_arm], higher=values[higher_arm])
