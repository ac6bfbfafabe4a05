"""Two questions that a sweep's arms can ask of the labels: did a source help, and would more labels help?"""

import itertools
from collections.abc import Iterator

import numpy as np

from ordray.config import Config, override
from ordray.config.command_line import Decision, backbone_settings, command, data_settings
from ordray.config.loading import flatten
from ordray.config.schema import MetricName
from ordray.data.types import Pairs
from ordray.documents import to_json
from ordray.evaluation.audit import agreement
from ordray.evaluation.audit.jackknife import clusters_of, unknown
from ordray.evaluation.sweep_results import LabelCurve, SourceEffect, Summary
from ordray.labels.model_raters import people_votes
from ordray.labels.votes import mean_by_rater
from ordray.metrics.paired import Terms, compare, interval_text
from ordray.outputs.folder import File
from ordray.sweeps.ledger import Chosen, Ledger
from ordray.sweeps.terms import arm_terms, terms_without_source

_METRIC: MetricName = "calibrated_cross_entropy"


def source_effects(config: Config, ledger: Ledger, chosen: dict[str, Chosen], pairs: Pairs) -> list[SourceEffect]:
    """Compare, for each source, the two arms that differ only in its weight and lie furthest apart in that."""
    rivals: dict[str, tuple[Terms, Terms]] = {}
    arms = {}
    for source in config.data.sources if len(config.data.sources) > 1 else ():
        if steps := list(_steps(config, list(chosen), f"data.sources.{source}.weight")):
            (_, less), (_, more) = arms[source] = max(steps, key=lambda step: step[1][0] - step[0][0])
            first, second = (terms_without_source(ledger, chosen[arm], source) for arm in (less, more))
            if first and second:
                rivals[source] = first[_METRIC], second[_METRIC]
    effects = []
    for source, on_others in compare(rivals, lower_is_better=True).items():
        (weight, less), (_, more) = arms[source]
        parts = {
            part: (arm_terms(ledger, chosen[less], part)[_METRIC], arm_terms(ledger, chosen[more], part)[_METRIC])
            for part in ("", *config.data.sources)
        }
        on_parts = compare({part: both for part, both in parts.items() if len(both[0].pair)}, lower_is_better=True)
        overall = on_parts.pop("")
        effects.append(
            SourceEffect(
                source=source,
                by_rule=source in pairs.source[pairs.by_rule],
                less=less,
                more=more,
                weight=weight,
                others=on_others,
                overall=overall,
                sources=on_parts,
            )
        )
    return effects


def label_curve(config: Config, ledger: Ledger, chosen: dict[str, Chosen], pairs: Pairs) -> LabelCurve | None:
    """Return the gain from the last step of `labels.train_share`, or None unless all arms differ in just that."""
    steps = list(_steps(config, list(chosen), "labels.train_share"))
    if not steps or len(steps) < len(chosen) * (len(chosen) - 1) / 2:
        return None
    shares = {arm: share for share, arm in sorted({end for step in steps for end in step})}
    *_, smaller, largest = shares
    both = arm_terms(ledger, chosen[smaller])[_METRIC], arm_terms(ledger, chosen[largest])[_METRIC]
    ceiling = unknown()
    if votes := people_votes(pairs):
        ceiling = agreement.ceiling(mean_by_rater(votes), clusters_of(pairs))
    return LabelCurve(shares=shares, last_step=compare({"": both}, lower_is_better=True)[""], ceiling=to_json(ceiling))


def _steps(config: Config, arms: list[str], key: str) -> Iterator[tuple[tuple[float, str], ...]]:
    """Yield each two arms whose settings differ only in the number `key`, as (value, arm), the lower value first."""
    settings = {arm: flatten(override(config, config.sweep.named_arms[arm])) for arm in arms}
    for both in itertools.combinations(arms, 2):
        one, other = (settings[arm] for arm in both)
        if [name for name in one if one[name] != other.get(name)] == [key]:
            yield tuple(sorted((float(str(settings[arm][key])), arm) for arm in both))


def answer(summary: Summary, config: Config) -> Decision | None:
    """Return the decision on the labels that the sweep's arms ask for, or None if they ask for none."""
    check = command(["check", str(config.output)], data_settings(config))
    if effects := summary.get("source_effects"):
        rank = {"worse": 0, "better": 1}
        effect = min(effects, key=lambda effect: (effect["by_rule"], rank.get(effect["others"]["verdict"], 2)))
        source, change = effect["source"], interval_text(effect["others"], signed=True)
        subject = "a higher weight on it" if effect["weight"] else "training on it"
        evidence = f"{subject} changes the calibrated cross-entropy on the other sources' test pairs by {change}"
        if effect["by_rule"]:
            return Decision(
                decision=f"Judge {source} by a check, as it is there to stop exploits; {evidence}.", next=check
            )
        if effect["others"]["verdict"] == "worse":
            advice = f"Give {source} the lower weight" if effect["weight"] else f"Leave {source} out"
            key = f"data.sources.{source}.weight" if effect["weight"] else f"data.sources.{source}"
            settings = {key: effect["weight"] or None, "output": f"{config.output}-retrained"}
            retrain = command(["train", f"{config.output}/{File.CONFIG}"], dict(settings))
            return Decision(decision=f"{advice}, as it does harm: {evidence}.", next=retrain)
        helps = effect["others"]["verdict"] == "better"
        advice = f"Keep {source}, as it helps" if helps else f"This sweep cannot tell whether {source} helps"
        return Decision(decision=f"{advice}: {evidence}.", next=check)
    if curve := summary.get("label_curve"):
        *_, smaller, largest = curve["shares"].values()
        step = "the last doubling" if np.isclose(largest, 2 * smaller) else f"going from {smaller:.0%} to {largest:.0%}"
        change = interval_text(curve["last_step"], signed=True)
        evidence = f"{step} of the labels changed the calibrated cross-entropy by {change}, where lower is better"
        if curve["last_step"]["verdict"] == "better":
            return Decision(decision=f"More labels were still helping: {evidence}.", next=check)
        harms = curve["last_step"]["verdict"] == "worse"
        finding = "More labels did harm" if harms else "This sweep cannot tell whether more labels would help"
        audit = command(["audit"], data_settings(config) | backbone_settings(config) | {"audit.suspects": 50})
        return Decision(decision=f"{finding}: {evidence}.", next=audit)
    return None
