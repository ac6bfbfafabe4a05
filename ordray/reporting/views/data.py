"""The commands that read, score and label data, on the terminal: inspect, score, label and judge."""

from rich.table import Table

from ordray.data.turns import shortened
from ordray.reporting.audit import show_raters
from ordray.reporting.policies import show_policies
from ordray.reporting.tables import Lines, Result, table
from ordray.reporting.words.numbers import counts_text

_BAR_WIDTH = 40


def show_counts(result: Result) -> Lines:
    """Yield how many rows were read, used and left out, in all and for each source."""
    yield counts_text(result["counts"], result.get("rows"))
    for name, source in result.get("sources", {}).items():
        yield f"  {name}: {counts_text(source['counts'], source['rows'])}"


def show_scores(result: Result) -> Lines:
    """Yield the counts, and the policies if any were compared, else the best and the worst responses."""
    yield from show_counts(result)
    if "policies" in result:
        yield from show_policies(result)
        return
    for name in ("best", "worst"):
        rows = [[row["score"], row["prompt"], row["response"]] for row in result[name]]
        yield table(f"The {name} responses", ["score", "prompt", "response"], rows)


def show_labels(result: Result) -> Lines:
    yield from show_counts(result)
    if result["source"]:
        yield _histogram(f"Labels, from: {result['source']}", result["histogram"])
    yield from show_raters(result)


def show_judge(result: Result) -> Lines:
    counts = result["counts"]
    yield (
        f"{counts['votes']:,} model-labelled votes on {counts['pairs']:,} pairs, from {result['requests']:,} new "
        f"requests. {counts['missing']:,} questions got no verdict, and {counts['unanswered']:,} no answer yet."
    )
    for warning in result["warnings"]:
        yield f"Warning: {warning}"
    for failure in result["failures"]:
        yield f"Failed: {failure}"


def show_inspection(result: Result) -> Lines:
    """Yield how the data is read: its columns, counts, labels and lengths, some pairs, and its raters."""
    reading = result["reading"]
    yield f"Layout: {result['layout']} ({reading['format']}), from {', '.join(reading['files'][:5])}"
    yield _columns_table(result)
    yield from show_counts(result)
    yield f"{result['groups']:,} groups; {reading['duplicates']:,} pairs repeat the texts of another"
    yield reading["labels"]  # a sentence on how they were read
    yield from reading["notes"]
    yield from map(str, reading["bad_rows"])
    if reading["example"]:
        yield table("An example", ["", ""], [[name, str(value)[:400]] for name, value in reading["example"].items()])

    if result["labels"]:  # their statistics
        yield from _label_lines(result["labels"])
    if result["source"]:
        yield f"Training labels would come from: {result['source']}"
    for warning in result["warnings"]:
        yield f"Warning: {warning}"
    if result["lengths"]:
        yield _lengths_text(result["lengths"])
    for pair in result["shown"]:
        texts = [[name, shortened(pair[name])] for name in ("prompt", "response_a", "response_b")]
        yield table(f"Pair {pair['id']}, as the model reads it", ["", ""], texts)
    yield from show_raters(result)


def _columns_table(result: Result) -> Table:
    """Return the column that each role is read from; for a mixture, in each source."""
    reading = result["reading"]
    rows = []
    if result.get("sources"):
        for name, source in result["sources"].items():
            rows += [(f"{name} ({source['layout']}): {role}", column) for role, column in source["columns"].items()]
    else:
        rows += reading["columns"].items()
        rows += [("a rater's votes", column) for column in reading["rater_columns"]]
    rows.append(("unused", ", ".join(reading["unused_columns"]) or "–"))
    return table("Columns", ["role", "in the file"], rows)


def _label_lines(labels: Result) -> Lines:
    yield _histogram("Mean label of each pair", labels["histogram"])
    kind = "votes" if labels["source"] == "votes" else "labels"
    yield f"Ties: {labels['ties']:.1%} of {labels['judgements']:,} {kind}"
    if labels["longer_wins"] is not None:
        yield f"Length bias: the longer response wins {labels['longer_wins']:.1%} of the decisive ones"


def _lengths_text(lengths: Result) -> str:
    if "unknown" in lengths:
        return f"Lengths in tokens are unknown. {lengths['unknown']}"
    return (
        "Tokens for {model}, in {pairs:,} pairs: median {median_tokens}, most {most_tokens}. "
        "Training reads {max_length:,}, which cuts {cut:,} pairs; {identical:,} then have two equal sides."
    ).format(**lengths)


def _histogram(title: str, counts: list[int]) -> Table:
    """Return a bar chart of label counts, whose bins are 0.0, 0.1, ..., 1.0."""
    tallest = max(*counts, 1)
    rows = [
        [f"{tenths / 10:.1f}", f"{count:,}", "█" * round(_BAR_WIDTH * count / tallest)]
        for tenths, count in enumerate(counts)
    ]
    return table(title, ["label", "pairs", ""], rows)
