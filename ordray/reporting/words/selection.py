"""The best-of-n curve in words and as a table."""

from collections.abc import Iterator, Sequence

from ordray.evaluation.selection import Ranked
from ordray.metrics.paired import Verdict
from ordray.metrics.selection import BestOfN, rises_until
from ordray.reporting.words.numbers import figure_text, format_metric, interval_text

CURVE_HEADER = ("n", "the model's pick [95%]", "random", "the longest", "the best", "minus the longest [95%]", "")


def curve_rows(points: Sequence[BestOfN]) -> Iterator[list[str]]:
    """Yield a row under `CURVE_HEADER` for each n."""
    for point in points:
        others = [format_metric(rule.value) for rule in (point.random, point.longest, point.best)]
        lead = ["", ""]
        if point.over_longest:
            lead = [interval_text(point.over_longest, signed=True), point.over_longest.verdict]
        yield [str(point.n), figure_text(point.model, as_percent=False), *others, *lead]


def curve_lines(points: Sequence[BestOfN]) -> Iterator[str]:
    """Yield a sentence on where the curve stops rising, and one on whether it beats picking the longest."""
    if _sizes(points, "too few groups"):
        yield "There are too few prompts to tell whether the model's pick improves with n, or beats the longest."
        return
    yield _rise_sentence(points)
    yield _longest_sentence(points)


def _rise_sentence(points: Sequence[BestOfN]) -> str:
    peak = rises_until(points)
    falls = [point.n for point in points if point.n > peak and point.gain and point.gain.verdict == "worse"]
    if peak == points[-1].n:
        return f"The model's pick among n answers still improves at n = {peak}, the most that the data allows."
    if peak == 1 and falls:
        return f"The model's pick among n answers gets worse at n = {falls[0]}, and never detectably better."
    if peak == 1:
        return "The model's pick among n answers is not detectably better than a random one."
    if falls:
        return f"The model's pick among n answers stops improving at n = {peak}, and gets worse at n = {falls[0]}."
    return f"The model's pick among n answers stops improving at n = {peak}: more answers bring no detectable gain."


def _longest_sentence(points: Sequence[BestOfN]) -> str:
    clauses: dict[Verdict, str] = {
        "better": "beats the longest answer",
        "no detectable difference": "cannot be told from the longest answer",
        "worse": "loses to the longest answer",
    }
    found = []
    for verdict, clause in clauses.items():
        sizes = _sizes(points, verdict)
        if sizes:
            found.append(f"{clause} at n = {sizes}")
    return f"It {'; it '.join(found)}."


def _sizes(points: Sequence[BestOfN], verdict: Verdict) -> str:
    """List the values of n at which the model's pick has this verdict against the longest answer."""
    return ", ".join(str(point.n) for point in points if point.over_longest and point.over_longest.verdict == verdict)


def curve_title(ranked: Ranked) -> str:
    """Say what the curve's values are, and on which prompts."""
    gold = {"rating": "rating", "rank": "rank (0 is last, 1 is first)"}[ranked.gold]
    title = f"Best of n: the mean {gold} of the pick, on {ranked.prompts:,} prompts"
    if ranked.too_few_answers:
        return f"{title}; {ranked.too_few_answers:,} with fewer answers are left out"
    return title
