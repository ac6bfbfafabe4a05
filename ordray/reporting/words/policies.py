"""A comparison of policies in words: the decision, the command to run next, and a row for each policy."""

from collections.abc import Iterator

from ordray.config import Config
from ordray.config.command_line import command
from ordray.evaluation.policies.decision import Choice, Reason
from ordray.evaluation.policies.results import Policies, Policy
from ordray.metrics.figure import Figure
from ordray.outputs.folder import File
from ordray.reporting.next_steps.carried import model_word, same_data
from ordray.reporting.next_steps.commands import new_output
from ordray.reporting.words.numbers import figure_text, format_metric, percent

_MOST_NAMES = 4


def decision_text(choice: Choice, policies: dict[str, Policy], baseline: str) -> str:
    """Say which policy to keep and why, and then which must not be."""
    sentences = [_choice_sentence(choice, policies, baseline)]
    degenerate = [name for name, policy in policies.items() if policy.flaw]
    if degenerate and choice.reason is not Reason.ALL_ARE_DEGENERATE:
        sentences.append(f"Degenerate, whatever the reward: {_listed(degenerate)}.")
    overoptimised = [name for name, policy in policies.items() if policy.overoptimised and not policy.flaw]
    if overoptimised:
        sentences.append(f"Over-optimised, with more reward but lower ratings: {_listed(overoptimised)}.")
    return " ".join(sentences)


def _choice_sentence(choice: Choice, policies: dict[str, Policy], baseline: str) -> str:
    match choice.reason:
        case Reason.ALL_ARE_DEGENERATE:
            return "Keep none of these policies: the answers of each have collapsed or loop."
        case Reason.BASELINE_IS_DEGENERATE:
            return f"Choose another baseline, since a win against {baseline} says little."
        case Reason.TOO_FEW_PROMPTS:
            return "The policies share too few prompts to tell which is best."
        case Reason.NONE_IS_BETTER:
            return f"Keep the baseline, {baseline}: no other policy is shown to be better."
        case Reason.RATED_BETTER:
            return f"Keep {choice.keep}: it has the best ratings of the sound policies that are rated above {baseline}."
        case Reason.WINS:
            kept = policies[str(choice.keep)]
            clauses = [f"Keep {choice.keep}: it outscores {baseline} {percent(kept.win_rate.value)} of the time"]
            if kept.explained_by_length and kept.explained_by_length.value is not None:
                clauses.append(f"length alone explains {kept.explained_by_length.value:.0%} of its lead")
            if kept.gold_difference:
                clauses.append("its ratings are not detectably higher")
            return f"{'; '.join(clauses)}."


def _listed(names: list[str]) -> str:
    if len(names) > _MOST_NAMES:
        return f"{', '.join(names[:_MOST_NAMES])} and {len(names) - _MOST_NAMES} more"
    return ", ".join(names)


def next_command(choice: Choice, policies: dict[str, Policy], config: Config, has_new_prompts: bool) -> str:
    """Return the command to run next: as a rule, a check of the reward model on these answers.

    That needs prompts which are new to it. Without any, the answers are made into pairs for people to judge.
    """
    settings = same_data(config)
    if choice.reason is Reason.BASELINE_IS_DEGENERATE:
        sound = next(name for name, policy in policies.items() if not policy.flaw)
        return command(["score", f"{config.output}/{File.CONFIG}"], {"evaluate.baseline": sound})
    oracle = str(settings.pop("oracle.model"))
    if has_new_prompts:
        return command(["check", model_word(oracle)], settings | new_output(config, "check"))
    return command(["label"], settings | new_output(config, "pairs"))


def flaw_text(policy: Policy) -> str:
    """Say what is wrong with a degenerate policy's answers."""
    if policy.flaw == "looping":
        return f"its answers loop: {policy.repetition:.0%} of the average one is repeats"
    return (
        f"its answers have collapsed: across prompts, {policy.distinct:.0%} of them are distinct, "
        f"and {policy.distinct_phrases:.0%} of their phrases"
    )


def basis_text(compared: Policies) -> str:
    """Say what was compared, and what was left out."""
    clauses = [f"{len(compared.policies)} policies against {compared.baseline}, on {compared.prompts:,} shared prompts"]
    if compared.unshared_prompts:
        clauses.append(f"{compared.unshared_prompts:,} prompts that some did not answer are left out")
    if compared.unnamed_answers:
        clauses.append(f"{compared.unnamed_answers:,} answers that name no policy are left out")
    if compared.gold_column:
        clauses.append(f"gold is from the column {compared.gold_column}")
    return f"{'; '.join(clauses)}."


def policy_header(compared: Policies) -> list[str]:
    gold = ["gold"] if compared.gold_column else []
    return ["", "verdict", "reward", *gold, "win rate [95%]", "length explains", "characters", "distinct", "repetition"]


def policy_rows(compared: Policies) -> Iterator[list[str]]:
    """Yield a row under `policy_header` for each policy."""
    for name, policy in compared.policies.items():
        row = [name, _verdict_text(policy, is_baseline=name == compared.baseline), format_metric(policy.reward.value)]
        if compared.gold_column:
            row.append(format_metric(policy.gold.value if policy.gold else None))
        if name == compared.baseline:
            row += ["baseline", ""]
        else:
            row += [figure_text(policy.win_rate), _explained_text(policy)]
        yield [*row, f"{policy.length:,.0f}", percent(policy.distinct), percent(policy.repetition)]


def _explained_text(policy: Policy) -> str:
    if policy.explained_by_length is None:
        return ""
    return figure_text(policy.explained_by_length)


def _verdict_text(policy: Policy, is_baseline: bool) -> str:
    if policy.flaw:
        return policy.verdict
    if is_baseline:
        return ""
    if policy.overoptimised:
        return f"{policy.verdict}; over-optimised"
    return policy.verdict


def dpo_sentences(policy: Policy, kl: Figure) -> Iterator[str]:
    """Yield what goes with a DPO policy's win rate: any flaw, what length explains, and its KL."""
    if policy.flaw:
        yield f"It is degenerate, as {flaw_text(policy)}."
    if policy.explained_by_length and policy.explained_by_length.value is not None:
        yield f"Length alone explains {figure_text(policy.explained_by_length)} of its lead in reward."
    yield f"Its KL from the reference is {figure_text(kl, as_percent=False)} nats for a sampled answer."
