"""The theory checks, as tables and a plot."""

from collections.abc import Sequence
from io import BytesIO

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from rich.table import Column, Table

from ordray.simulation.theory import Finer, Mean, NamedMean, Simulation

_TITLES = {
    "carpenter": "Softer labels fit better",
    "distillation": "Labels for a student",
    "rademacher": "Finer scales are less complex",
}
_KL_LABEL = "KL from the true shares"


def tables(result: Simulation) -> list[Table]:
    """Return a terminal table for each part of what `theory.simulate` returns."""
    caption = f"mean ± standard error of {result.repeats} simulated logistic regressions"
    carpenter = _table(_TITLES["carpenter"], caption, "labels", _KL_LABEL)
    for arm in result.carpenter:
        carpenter.add_row(arm.name, _with_error(arm.value))

    distillation = _table(_TITLES["distillation"], caption, "labels", _KL_LABEL)
    for arm in result.distillation:
        distillation.add_row(arm.name, _with_error(arm.value))

    rademacher = _table(_TITLES["rademacher"], "mean ± standard error", "scale", "Rademacher complexity", "above soft")
    for scale in result.rademacher:
        rademacher.add_row(scale.name, _with_error(scale.value), _with_error(scale.above_soft))
    return [carpenter, distillation, rademacher, _finer_table(result.finer)]


def _finer_table(comparisons: list[Finer]) -> Table:
    """Return a table with a row and a column for each scale, and nothing on its diagonal."""
    cells = {(row.scale, row.than): f"{row.of_shares:.0%}" for row in comparisons}
    scales = list(dict.fromkeys(row.scale for row in comparisons))
    caption = "part of the shares at which the row is finer than the column; quarters is 0, 0.25, 0.5, 0.75, 1"
    table = _table("Which scale is finer", caption, "scale", *scales)
    for scale in scales:
        table.add_row(scale, *(cells.get((scale, than), "") for than in scales))
    return table


def plot(result: Simulation) -> bytes:
    """Return a PNG with the three comparisons as bar charts side by side."""
    figure = Figure(figsize=(12, 3.6), dpi=120, layout="constrained")
    left, middle, right = figure.subplots(1, 3)
    _bars(left, _TITLES["carpenter"], _KL_LABEL, result.carpenter)
    _bars(middle, _TITLES["distillation"], _KL_LABEL, result.distillation)
    above_soft = [NamedMean(name=scale.name, value=scale.above_soft) for scale in reversed(result.rademacher)]
    _bars(right, _TITLES["rademacher"], "Rademacher complexity above soft", above_soft)
    figure.supxlabel("Simulated data. Lower is better; lines span two standard errors each way.", fontsize="small")
    png = BytesIO()
    figure.savefig(png, format="png")
    return png.getvalue()


def _table(title: str, caption: str, first: str, *numbers: str) -> Table:
    """Return an empty table with the column `first`, and a right-aligned column for each name in `numbers`."""
    return Table(first, *(Column(name, justify="right") for name in numbers), title=title, caption=caption)


def _with_error(row: Mean) -> str:
    return f"{row.mean:.4f} ± {row.standard_error:.4f}"


def _bars(axes: Axes, title: str, measure: str, rows: Sequence[NamedMean]) -> None:
    """Draw a horizontal bar for each row's mean, with error bars of two standard errors."""
    names = [row.name for row in rows]
    means = [row.value.mean for row in rows]
    bars = axes.barh(names, means, xerr=[2 * row.value.standard_error for row in rows], color="#5b8db8")
    axes.bar_label(bars, fmt="%.4f", padding=4, fontsize="small")
    axes.set(title=title, xlabel=measure)
    axes.margins(x=0.2)
    axes.locator_params(axis="x", nbins=5)
    axes.invert_yaxis()
    axes.spines[["top", "right"]].set_visible(False)
