"""The answer to a sweep's own question, in words: which arm or setting won, by how much, and whether that is real."""

from collections.abc import Iterator

from ordray.config import Config
from ordray.config.command_line import command
from ordray.evaluation.sweep_decision import AgainstArm, order_on_test
from ordray.evaluation.sweep_results import Summary
from ordray.outputs.folder import File
from ordray.reporting.next_steps.commands import new_output
from ordray.reporting.words.decision import Decision
from ordray.reporting.words.numbers import settings_text
from ordray.reporting.words.sweep import arm_sentences, lead_sentences, verdicts_clause

_MOST_ARMS_IN_ORDER = 8
_MOST_KEYS_IN_A_CLAUSE = 2


def on_sweep(summary: Summary, config: Config) -> Decision | None:
    """Return the answer, and the command that trains the winner. Return None if nothing was compared."""
    if len(config.sweep.named_arms) > 1:
        sentences = list(_on_arms(summary, config))
    else:
        sentences = list(_on_settings(summary, config))
    if not sentences:
        return None
    if summary.effects and len(summary.best_arm.seeds) > 1:
        sentences.append(importance_sentence(summary))
    settings = summary.best_arm.settings | new_output(config, "best")
    return Decision(decision=" ".join(sentences), next=command(["train", f"{config.output}/{File.CONFIG}"], settings))


def _on_arms(summary: Summary, config: Config) -> Iterator[str]:
    yield from arm_sentences(summary, intended_baseline=next(iter(config.sweep.named_arms)))
    order = order_on_test(summary)
    if 2 < len(order) <= _MOST_ARMS_IN_ORDER:
        differences = summary.differences()
        verdicts = verdicts_clause({arm: differences[arm] for arm in order if arm in differences}, summary.baseline)
        yield f"From best to worst on test: {', '.join(order)}; {verdicts}."
    if summary.runner_up:
        yield f"{summary.best} did best with {_best_setting(summary, config)}."


def _on_settings(summary: Summary, config: Config) -> Iterator[str]:
    """Compare the only arm's best setting with its runner-up."""
    if summary.runner_up is None:
        return
    best = _best_setting(summary, config)
    seeds = len(summary.best_arm.seeds)
    if seeds == 1:
        yield f"{best} is best on validation, but one seed cannot tell a setting from its luck: raise sweep.seeds to 5."
        return

    opening = f"{best} is best on validation"
    if len(config.sweep.space) > _MOST_KEYS_IN_A_CLAUSE:
        yield f"The best setting is {best}."
        opening = "It is best on validation"
    if summary.runner_up.seeds_won < seeds:
        yield f"{opening} in {summary.runner_up.seeds_won} of {seeds} seeds."
        opening = "Each seed's own choice was tested"
    winning = summary.best_arm.settings
    changes = {key: value for key, value in summary.runner_up.settings.items() if value != winning[key]}
    rival = "the runner-up"
    if len(changes) == 1:
        rival += f" ({settings_text(changes)})"
    yield from lead_sentences(opening, AgainstArm(rival, summary.runner_up.lead), summary.metric)


def _best_setting(summary: Summary, config: Config) -> str:
    return settings_text({key: summary.best_arm.settings[key] for key in config.sweep.space})


def importance_sentence(summary: Summary) -> str:
    """Name the key of `sweep.space` that matters most, or say why none is named."""
    assert summary.effects
    if not any(effect.levels for effect in summary.effects.values()):
        return "Too few settings were tried to tell the keys' effects apart."
    if len(summary.best_arm.seeds) == 1:
        return "One seed cannot tell a key's effect from luck."
    shares = {key: effect.importance for key, effect in summary.effects.items() if effect.importance is not None}
    if not shares:
        return "The settings differ by no more than seeds do."
    key = max(shares, key=shares.__getitem__)
    if len(shares) == 1:
        return f"{key} matters: its values differ by more than seeds do."
    return f"{key} matters most, with {shares[key]:.0%} of the variance between settings."
