"""Each command's result as tables on stdout. Users' text is never read as markup or as a terminal's commands."""

from collections.abc import Callable
from typing import cast

from rich.console import Console
from rich.table import Table

from ordray.config.schema import MetricName
from ordray.data.turns import shortened
from ordray.documents import from_json
from ordray.evaluation.results import Metrics, RunMetrics
from ordray.metrics.paired import Difference, interval_text
from ordray.reporting.audit import show_audit, show_raters
from ordray.reporting.check import show_check
from ordray.reporting.tables import Lines, Result, literal, table
from ordray.reporting.words.numbers import METRIC_NAMES, counts_text, settings_text
from ordray.reporting.words.run import (
    effect_rows,
    learned_lines,
    length_text,
    run_verdict,
    selection_lines,
    win_rate_text,
)

_MAX_PAIRS = 3
_COMPARED: tuple[MetricName, ...] = ("accuracy", "calibrated_cross_entropy")


def show(view: str, result: Result) -> None:
    """Print a command's result. `view` is a key of `VIEWS`."""
    console = Console()
    if not console.is_terminal:
        console.width = 200
    opening = [result["decision"], f"Next: {result['next']}\n"] if "decision" in result else []
    for part in (*opening, *VIEWS[view](result)):
        console.print(literal(part) if isinstance(part, str) else part, soft_wrap=isinstance(part, str))
    if generations := result.get("generations"):
        for line in (win_rate_text(generations), *(f"Warning: {warning}" for warning in generations["warnings"])):
            console.print(literal(line), soft_wrap=True)
    if "output" in result:
        console.print(literal(f"Results are in {result['output']}"), soft_wrap=True)


def show_counts(result: Result) -> Lines:
    """Yield how many rows were read, used and left out, in all and for each source."""
    yield counts_text(result["counts"], result.get("rows"))
    for name, source in result.get("sources", {}).items():
        yield f"  {name}: {counts_text(source['counts'], source['rows'])}"


def show_scores(result: Result) -> Lines:
    """Yield the counts, and the responses with the highest and the lowest scores."""
    yield from show_counts(result)
    for name in ("best", "worst"):
        rows = ([row["score"], row["prompt"], row["response"]] for row in result[name])
        yield table(f"The {name} responses", ["score", "prompt", "response"], rows)


def _gaps(title: str, differences: dict[str, Difference]) -> Table:
    rows = ([name, interval_text(gap, signed=True), gap["verdict"]] for name, gap in differences.items())
    return table(title, ["", "calibrated cross-entropy [95%]", ""], rows)


def show_run(metrics: Result) -> Lines:
    """Yield the metrics of a training run or an evaluation, beside the baselines."""
    yield from show_counts(metrics)
    rows = {f"model, {split}": metrics[split] for split in ("validation", "test") if split in metrics}
    rows |= {f"model, test of {name}": quality for name, quality in metrics.get("sources", {}).items()}
    rows |= {f"{name}, test": quality for name, quality in metrics["baselines"].items()} | metrics["sets"]
    header = ["", "pairs", *METRIC_NAMES.values()]
    yield table(
        f"Against: {metrics['against']}" + (", model-labelled" if metrics.get("model_labelled") else ""),
        header,
        ([name, row["pairs"], *(row[metric] for metric in METRIC_NAMES)] for name, row in rows.items()),
    )
    yield _gaps("The model minus each baseline", metrics["differences"])
    for name, quality in ({"test": metrics} | metrics["sets"]).items():
        yield from (f"{name}: {line}" for line in selection_lines(quality))
        if benchmark := quality.get("rewardbench"):
            title = f"{name}: RewardBench {benchmark['version']}{', partial' if benchmark['partial'] else ''}"
            yield table(
                title,
                ["", "score"],
                [*benchmark["subsets"].items(), *benchmark["sections"].items(), ("total", benchmark["total"])],
            )
        elif quality["subsets"]:
            subsets = ([subset, row["pairs"], row["accuracy"]] for subset, row in quality["subsets"].items())
            yield table(f"{name}, by subset", ["", "pairs", "accuracy"], subsets)
    if "length" in metrics:
        yield length_text(metrics["length"])
    yield from learned_lines(cast(RunMetrics, metrics))
    yield run_verdict(cast(Metrics, metrics))


def show_sweep(summary: Result) -> Lines:
    """Yield each arm's test metrics, its paired difference from the baseline arm, and the sweep's conclusion."""
    metric, arms = summary["metric"], summary["arms"]
    for effect in summary.get("source_effects", ()):
        yield _gaps(f"Did {effect['source']} help? {effect['more']} minus {effect['less']}", effect_rows(effect))
    if exported := summary.get("exported"):
        rows = [
            [name, *map(row.get, METRIC_NAMES)] for name, row in ({"model": exported} | exported["baselines"]).items()
        ]
        yield table(f"The exported model, {exported['trial']}, on its test pairs", ["", *METRIC_NAMES.values()], rows)
        yield _gaps("That model minus each baseline", exported["differences"])
    beside: list[MetricName] = [name for name in ("cross_entropy", "accuracy") if name != metric]
    header = ["", "seeds", f"{METRIC_NAMES[metric]} [95%]", *(METRIC_NAMES[name] for name in beside), *arms[0]["sets"]]
    rows = [
        [arm["name"], len(arm.get("seeds", ())) or "", interval_text(arm["test"][metric])]
        + [arm["test"][name]["mean"] for name in beside]
        + [quality["mean"] for quality in arm.get("sets", {}).values()]
        for arm in arms + summary["baselines"]
    ]
    yield table("On test pairs, as means over seeds", header, rows)
    if sources := list(arms[0].get("sources", ())):
        rows = [[arm["name"], *(interval_text(arm["sources"][name][metric]) for name in sources)] for arm in arms]
        yield table(f"On each source's test pairs: {METRIC_NAMES[metric]} [95%]", ["", *sources], rows)
    if differences := [(arm["name"], arm["difference"][metric]) for arm in arms if arm["difference"]]:
        rows = [[name, interval_text(diff, signed=True), diff["p"], diff["verdict"]] for name, diff in differences]
        yield table(f"Paired against {summary['baseline']}", ["", "difference [95%]", "p (Holm)", ""], rows)
    for arm in arms:
        if arm["settings"]:
            yield f"{arm['name']}: {settings_text(arm['settings'])}"
    yield from (f"Warning: {warning}" for warning in summary["warnings"])
    if summary["trials"]["stopped"]:
        yield f"{summary['trials']['stopped']} trials were stopped early and count in no mean."
    yield from (f"Failed: {failure['trial']}: {failure['cause']}" for failure in summary["failures"])
    yield f"\n{summary['verdict']}"


def show_comparison(result: Result) -> Lines:
    """Yield each model's metrics, its differences from the first, and the pairs on which they disagree most."""
    models = result["models"]
    header = [
        "",
        "pairs",
        *METRIC_NAMES.values(),
        *(f"{METRIC_NAMES[name]} less the first's [95%]" for name in _COMPARED),
    ]
    parts = [(model["name"], model) for model in models]
    for subset in models[0]["subsets"]:
        parts += [(f"subset {subset}: {model['name']}", model["subsets"][subset]) for model in models]
    rows = []
    for name, part in parts:
        gaps = [part["difference"][metric] for metric in _COMPARED if "difference" in part]
        means = [part["test"][metric]["mean"] for metric in METRIC_NAMES]
        rows.append(
            [name, part["pairs"], *means, *(f"{interval_text(gap, signed=True)} {gap['verdict']}" for gap in gaps)]
        )
    yield table(f"On {result['pairs']:,} shared test pairs", header, rows)
    for pair in result["disagreements"][:_MAX_PAIRS]:
        shares = ", ".join(
            f"{model['name']} {share:.0%}" for model, share in zip(models, pair["predicted"], strict=True)
        )
        texts = ([part, pair[part]] for part in ("prompt", "response_a", "response_b") if part in pair)
        yield table(f"They disagree on {pair['id']}", ["share for A", f"target {pair['target']:.0%}, {shares}"], texts)
    yield from (f"Warning: {warning}" for warning in result["warnings"])
    yield result["note"]


def show_stopped(_: Result) -> Lines:
    """Yield the line that `ordray serve` prints when it ends."""
    yield "Stopped."


def show_judge_cost(result: Result) -> Lines:
    yield "It would take {requests:,} requests and about {tokens:,} tokens.".format(**result)
    yield from result["assumptions"]


def show_judge(result: Result) -> Lines:
    yield (
        "{votes:,} model-labelled votes on {pairs:,} pairs, from {requests:,} new requests. {missing:,} questions got "
        "no verdict, and {unanswered:,} no answer yet.".format(**result["counts"], requests=result["requests"])
    )
    yield from (f"Warning: {warning}" for warning in result["warnings"])
    yield from (f"Failed: {failure}" for failure in result["failures"])


def show_cache(result: Result) -> Lines:
    rows = (
        [entry["name"], f"{entry['bytes'] / 1e6:,.1f}", entry["last_used"], "in use" if entry["in_use"] else ""]
        for entry in result["entries"]
    )
    yield table(result["cache"], ["", "MB", "last used", ""], rows)
    yield from (f"Removed {entry['name']}: {entry['bytes'] / 1e6:,.1f} MB" for entry in result["removed"])


def show_demo(result: Result) -> Lines:
    yield from show_sweep(result)
    yield f"\nThe whole model, fine-tuned on {result['best']} labels:"
    yield from show_run(result["fine_tuned"])


def show_training_cost(plan: Result) -> Lines:
    """Yield the estimate of `train --dry-run` or `sweep --dry-run`."""
    if trials := plan.get("trials"):
        header = list(trials[0])[1:]
        rows = (
            [f"{row[key]:.3g}" if isinstance(row[key], float) else str(row[key]) for key in header] for row in trials
        )
        yield table("Trials" if len(trials) == plan["size"] else "The first trials", header, rows)
        yield f"Up to {plan['size']:,} trials; launcher: {plan['launcher']}."
    yield (
        f"A {'trial' if trials else 'run'} needs {plan['workers']} worker(s) at ZeRO stage {plan['zero_stage']}, each "
        f"with a CPU and, on a cluster with GPUs, {plan['gpus_a_worker']:g} GPU. "
        f"A scoring actor needs {plan['gpus_a_scoring_actor']:g} GPU there."
    )
    figures = {f"GPU memory for {work}, GB": size for work, size in plan["gpu_memory_gb"].items()}
    figures |= {"GPU-hours": plan["gpu_hours"], "storage, GB": plan["storage_gb"]}
    yield table(
        "An estimate", ["", ""], ([name, "–" if value is None else f"{value:,.1f}"] for name, value in figures.items())
    )
    yield from plan["assumptions"]
    yield {True: "It fits.", False: "It does not fit.", None: "Whether it fits is not known."}[plan["fits"]]
    yield from plan["faults"]


def show_labels(result: Result) -> Lines:
    yield from show_counts(result)
    if result["source"]:
        yield _histogram(f"Labels, from: {result['source']}", result["histogram"])
    yield from show_raters(result)


def show_inspection(result: Result) -> Lines:
    reading = result["reading"]
    yield f"Layout: {result['layout']} ({reading['format']}), from {', '.join(reading['files'][:5])}"
    roles = [*reading["columns"].items(), *(("a rater's votes", name) for name in reading["rater_columns"])]
    if sources := result.get("sources"):
        roles = [
            (f"{name} ({source['layout']}): {role}", column)
            for name, source in sources.items()
            for role, column in source["columns"].items()
        ]
    yield table("Columns", ["role", "in the file"], [*roles, ("unused", ", ".join(reading["unused_columns"]) or "–")])
    yield from show_counts(result)
    yield f"{result['groups']:,} groups; {reading['duplicates']:,} pairs repeat the texts of another"
    yield from (reading["labels"], *reading["notes"], *map(str, reading["bad_rows"]))
    if reading["example"]:
        yield table("An example", ["", ""], ([name, str(value)[:400]] for name, value in reading["example"].items()))
    if labels := result["labels"]:
        yield _histogram("Mean label of each pair", labels["histogram"])
        kind = "votes" if labels["source"] == "votes" else "labels"
        yield f"Ties: {labels['ties']:.1%} of {labels['judgements']:,} {kind}"
        if labels["longer_wins"] is not None:
            yield f"Length bias: the longer response wins {labels['longer_wins']:.1%} of the decisive ones"
    if result["source"]:
        yield f"Training labels would come from: {result['source']}"
    yield from (f"Warning: {warning}" for warning in result["warnings"])
    if lengths := result["lengths"]:
        yield (
            f"Lengths in tokens are unknown. {lengths['unknown']}"
            if "unknown" in lengths
            else "Tokens for {model}, in {pairs:,} pairs: median {median_tokens}, most {most_tokens}. data.max_length="
            "{max_length} cuts {cut:,} pairs; {identical:,} then have two equal sides.".format(**lengths)
        )
    for pair in result["shown"]:
        parts = ([name, shortened(pair[name])] for name in ("prompt", "response_a", "response_b"))
        yield table(f"Pair {pair['id']}, as the model reads it", ["", ""], parts)
    yield from show_raters(result)


def _histogram(title: str, counts: list[int]) -> Table:
    """Return a bar chart of label counts, whose bins are 0.0, 0.1, ..., 1.0."""
    rows = (
        [f"{level / 10:.1f}", f"{count:,}", "█" * round(40 * count / max(*counts, 1))]
        for level, count in enumerate(counts)
    )
    return table(title, ["label", "pairs", ""], rows)


def show_simulation(result: Result) -> Lines:
    from ordray.reporting.simulation import tables  # loads matplotlib
    from ordray.simulation.theory import Simulation

    yield from tables(from_json(Simulation, result))


VIEWS: dict[str, Callable[[Result], Lines]] = {
    "audit": show_audit,
    "cache": show_cache,
    "check": show_check,
    "comparison": show_comparison,
    "demo": show_demo,
    "inspection": show_inspection,
    "judge": show_judge,
    "judge_cost": show_judge_cost,
    "labels": show_labels,
    "run": show_run,
    "scores": show_scores,
    "simulation": show_simulation,
    "stopped": show_stopped,
    "sweep": show_sweep,
    "training_cost": show_training_cost,
}
