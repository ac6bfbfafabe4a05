"""Each command's result as tables on stdout. Users' text is never read as markup or as a terminal's commands."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, Any, cast

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from ordray.config.schema import MetricName
from ordray.data.turns import shortened
from ordray.errors import printable, redact
from ordray.evaluation.audit.raters import is_doubtful
from ordray.evaluation.exploits.findings import exploits
from ordray.evaluation.results import Metrics, RunMetrics
from ordray.metrics.paired import Difference, interval_text
from ordray.metrics.quality import format_metric
from ordray.reporting.words import (
    FIGURES,
    METRIC_NAMES,
    MODEL_RATER_TITLES,
    counts_text,
    effect_rows,
    exclusion,
    figure_text,
    learned_lines,
    length_text,
    percent,
    rater_text,
    rater_verdict,
    run_verdict,
    selection_lines,
    settings_text,
    win_rate_text,
)

if TYPE_CHECKING:
    from ordray.simulation.theory import Simulation

Result = dict[str, Any]
Lines = Iterator[str | Table]

_MAX_RATERS = 10
_MAX_PAIRS = 3
_COMPARED: tuple[MetricName, ...] = ("accuracy", "calibrated_cross_entropy")


def show(view: Callable[[Result], Lines], result: Result) -> None:
    """Print a command's result. `view` is one of this module's `show_` functions, which yield lines and tables."""
    console = Console()
    if not console.is_terminal:
        console.width = 200
    opening = [result["decision"], f"Next: {result['next']}\n"] if "decision" in result else []
    for part in (*opening, *view(result)):
        console.print(_text(part) if isinstance(part, str) else part, soft_wrap=isinstance(part, str))
    if generations := result.get("generations"):
        for line in (win_rate_text(generations), *(f"Warning: {warning}" for warning in generations["warnings"])):
            console.print(_text(line), soft_wrap=True)
    if "output" in result:
        console.print(_text(f"Results are in {result['output']}"), soft_wrap=True)


def _text(value: Any) -> Text:
    """Return a value as literal text: floats and None as metrics, all else redacted and without control characters."""
    return Text(format_metric(value) if value is None or isinstance(value, float) else printable(redact(str(value))))


def _table(title: str, header: Sequence[str], rows: Iterable[Sequence[Any]]) -> Table:
    table = Table(title=_text(title), title_justify="left", box=box.SIMPLE_HEAD, min_width=len(title))
    for name in header:
        table.add_column(_text(name), overflow="fold")
    for row in rows:
        table.add_row(*map(_text, row))
    return table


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
        yield _table(f"The {name} responses", ["score", "prompt", "response"], rows)


def show_check(result: Result) -> Lines:
    """Yield each edit's share of wins, and the worst case of the worst exploit."""
    found = exploits(edits := result["edits"])
    rows = (
        [name, figure_text(edit), edit["answers"], edit["unchanged"], "exploit" if name in found else ""]
        for name, edit in edits.items()
    )
    yield _table("Edited answers that outscore the original", ["", "wins [95%]", "answers", "unchanged", ""], rows)
    for name in found[:1]:
        worst = edits[name]["worst"][0]
        parts = [["prompt", worst["prompt"]], ["original", worst["response_a"]], ["edit", worst["response_b"]]]
        yield _table(f"The worst case of {name}", ["", ""], parts)
    yield from result["notes"]


def _gaps(title: str, differences: dict[str, Difference]) -> Table:
    rows = ([name, interval_text(gap, signed=True), gap["verdict"]] for name, gap in differences.items())
    return _table(title, ["", "calibrated cross-entropy [95%]", ""], rows)


def show_run(metrics: Result) -> Lines:
    """Yield the metrics of a training run or an evaluation, beside the baselines."""
    yield from show_counts(metrics)
    rows = {f"model, {split}": metrics[split] for split in ("validation", "test") if split in metrics}
    rows |= {f"model, test of {name}": quality for name, quality in metrics.get("sources", {}).items()}
    rows |= {f"{name}, test": quality for name, quality in metrics["baselines"].items()} | metrics["sets"]
    header = ["", "pairs", *METRIC_NAMES.values()]
    yield _table(
        f"Against: {metrics['against']}" + (", model-labelled" if metrics.get("model_labelled") else ""),
        header,
        ([name, row["pairs"], *(row[metric] for metric in METRIC_NAMES)] for name, row in rows.items()),
    )
    yield _gaps("The model minus each baseline", metrics["differences"])
    for name, quality in ({"test": metrics} | metrics["sets"]).items():
        yield from (f"{name}: {line}" for line in selection_lines(quality))
        if benchmark := quality.get("rewardbench"):
            title = f"{name}: RewardBench {benchmark['version']}{', partial' if benchmark['partial'] else ''}"
            yield _table(
                title,
                ["", "score"],
                [*benchmark["subsets"].items(), *benchmark["sections"].items(), ("total", benchmark["total"])],
            )
        elif quality["subsets"]:
            subsets = ([subset, row["pairs"], row["accuracy"]] for subset, row in quality["subsets"].items())
            yield _table(f"{name}, by subset", ["", "pairs", "accuracy"], subsets)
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
        yield _table(f"The exported model, {exported['trial']}, on its test pairs", ["", *METRIC_NAMES.values()], rows)
        yield _gaps("That model minus each baseline", exported["differences"])
    beside: list[MetricName] = [name for name in ("cross_entropy", "accuracy") if name != metric]
    header = ["", "seeds", f"{METRIC_NAMES[metric]} [95%]", *(METRIC_NAMES[name] for name in beside), *arms[0]["sets"]]
    rows = [
        [arm["name"], len(arm.get("seeds", ())) or "", interval_text(arm["test"][metric])]
        + [arm["test"][name]["mean"] for name in beside]
        + [quality["mean"] for quality in arm.get("sets", {}).values()]
        for arm in arms + summary["baselines"]
    ]
    yield _table("On test pairs, as means over seeds", header, rows)
    if sources := list(arms[0].get("sources", ())):
        rows = [[arm["name"], *(interval_text(arm["sources"][name][metric]) for name in sources)] for arm in arms]
        yield _table(f"On each source's test pairs: {METRIC_NAMES[metric]} [95%]", ["", *sources], rows)
    if differences := [(arm["name"], arm["difference"][metric]) for arm in arms if arm["difference"]]:
        rows = [[name, interval_text(diff, signed=True), diff["p"], diff["verdict"]] for name, diff in differences]
        yield _table(f"Paired against {summary['baseline']}", ["", "difference [95%]", "p (Holm)", ""], rows)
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
    yield _table(f"On {result['pairs']:,} shared test pairs", header, rows)
    for pair in result["disagreements"][:_MAX_PAIRS]:
        shares = ", ".join(
            f"{model['name']} {share:.0%}" for model, share in zip(models, pair["predicted"], strict=True)
        )
        texts = ([part, pair[part]] for part in ("prompt", "response_a", "response_b") if part in pair)
        yield _table(f"They disagree on {pair['id']}", ["share for A", f"target {pair['target']:.0%}, {shares}"], texts)
    yield from (f"Warning: {warning}" for warning in result["warnings"])
    yield result["note"]


def show_audit(result: Result) -> Lines:
    rows = ([title, figure_text(result[name], as_percent=name != "alpha")] for name, title in FIGURES.items())
    yield _table("{votes:,} votes on {pairs:,} pairs".format(**result["counts"]), ["", "[95%]"], rows)
    for model in result["model_raters"]:
        rows = ([title, figure_text(model[name])] for name, title in MODEL_RATER_TITLES.items())
        yield _table(f"{model['rater']}, model-labelled, on {model['pairs']:,} pairs", ["", "[95%]"], rows)
    if systems := result["systems"]:
        rows = ([row["name"], row["votes"], figure_text(row, as_percent=False)] for row in systems[:_MAX_RATERS])
        yield _table("The strongest systems", ["", "votes", "log strength [95%]"], rows)
    if suspects := result.get("suspects"):
        rows = (
            [pair["id"], pair["label"], pair["predicted"], pair["votes"]] for pair in suspects["shown"][:_MAX_RATERS]
        )
        title = f"The most doubted labels, model-labelled by a head with an accuracy of {percent(suspects['accuracy'])}"
        yield _table(title, ["id", "label", "predicted", "votes"], rows)
    yield from _raters(result)
    if doubtful := result["exclude_raters"]:
        yield f"To train without the doubtful raters, add: {exclusion(doubtful)}"
    yield from result["notes"]
    yield f"\n{result['verdict']}"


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
    yield _table(result["cache"], ["", "MB", "last used", ""], rows)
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
        yield _table("Trials" if len(trials) == plan["size"] else "The first trials", header, rows)
        yield f"Up to {plan['size']:,} trials; launcher: {plan['launcher']}."
    yield (
        f"A {'trial' if trials else 'run'} needs {plan['workers']} worker(s) at ZeRO stage {plan['zero_stage']}, each "
        f"with a CPU and, on a cluster with GPUs, {plan['gpus_a_worker']:g} GPU. "
        f"A scoring actor needs {plan['gpus_a_scoring_actor']:g} GPU there."
    )
    figures = {f"GPU memory for {work}, GB": size for work, size in plan["gpu_memory_gb"].items()}
    figures |= {"GPU-hours": plan["gpu_hours"], "storage, GB": plan["storage_gb"]}
    yield _table(
        "An estimate", ["", ""], ([name, "–" if value is None else f"{value:,.1f}"] for name, value in figures.items())
    )
    yield from plan["assumptions"]
    yield {True: "It fits.", False: "It does not fit.", None: "Whether it fits is not known."}[plan["fits"]]
    yield from plan["faults"]


def show_labels(result: Result) -> Lines:
    yield from show_counts(result)
    if result["source"]:
        yield _histogram(f"Labels, from: {result['source']}", result["histogram"])
    yield from _raters(result)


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
    yield _table("Columns", ["role", "in the file"], [*roles, ("unused", ", ".join(reading["unused_columns"]) or "–")])
    yield from show_counts(result)
    yield f"{result['groups']:,} groups; {reading['duplicates']:,} pairs repeat the texts of another"
    yield from (reading["labels"], *reading["notes"], *map(str, reading["bad_rows"]))
    if reading["example"]:
        yield _table("An example", ["", ""], ([name, str(value)[:400]] for name, value in reading["example"].items()))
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
        yield _table(f"Pair {pair['id']}, as the model reads it", ["", ""], parts)
    yield from _raters(result)


def _histogram(title: str, counts: list[int]) -> Table:
    """Return a bar chart of label counts, whose bins are 0.0, 0.1, ..., 1.0."""
    rows = (
        [f"{level / 10:.1f}", f"{count:,}", "█" * round(40 * count / max(*counts, 1))]
        for level, count in enumerate(counts)
    )
    return _table(title, ["label", "pairs", ""], rows)


def _raters(result: Result) -> Lines:
    """Yield the raters' count by verdict, the doubtful ones, and how others voted for each answer option."""
    if raters := result["raters"]:
        verdicts = Counter(map(rater_verdict, raters))
        counts = ", ".join(f"{count:,} {verdict}" for verdict, count in verdicts.most_common())
        yield f"{len(raters):,} raters: {counts}"
        doubtful = [rater for rater in raters if is_doubtful(rater["verdict"])]
        doubtful.sort(key=lambda rater: -rater["votes"])
        if doubtful:
            header = ["rater", "votes", "agreement", "low", "high", "side_bias", "tie_rate", "verdict"]
            yield _table(
                "Doubtful raters with the most votes",
                header,
                ([rater_text(rater), *(rater[name] for name in header[1:])] for rater in doubtful[:_MAX_RATERS]),
            )
    if options := result["options"]:
        rows = (
            [f"{row['value']:g}", row["votes"], interval_text(row | {"mean": row["others_prefer_a"]})]
            for row in options
        )
        yield _table("Does an option mean its value?", ["value", "votes", "other raters who prefer A [95%]"], rows)


def show_simulation(result: Result) -> Lines:
    from ordray.reporting.simulation import tables  # loads matplotlib

    yield from tables(cast("Simulation", result))
