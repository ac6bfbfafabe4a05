"""The page's plots, as SVG images. Each is a phone's width, so that its text is never scaled far down."""

import base64
import io
import textwrap
import warnings
from collections.abc import Sequence
from dataclasses import dataclass

import matplotlib.style
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, LogLocator, MaxNLocator, NullLocator

from ordray.errors import printable, redact

_COLOURS = ("#0072b2", "#e69f00", "#009e73", "#cc79a7", "#56b4e9", "#d55e00")  # Okabe-Ito, colour-blind safe
_DASHES = ((), (4, 2), (1, 1.5))
_GREY = "#59636e"
_FAINT = "#e6e9ed"
_STYLE = {
    "svg.fonttype": "none",
    "svg.hashsalt": "ordray",
    "text.parse_math": False,
    "font.size": 10,
    "font.sans-serif": ["Helvetica", "Arial", "Liberation Sans", "DejaVu Sans"],
    "axes.grid": True,
    "axes.axisbelow": True,
    "axes.formatter.useoffset": False,
    "axes.labelcolor": _GREY,
    "grid.color": _FAINT,
    **{f"axes.spines.{side}": False for side in ("top", "right", "left", "bottom")},
    "xtick.color": _GREY,
    "ytick.color": _GREY,
    "xtick.major.size": 0,
    "ytick.major.size": 0,
}


@dataclass(frozen=True)
class LineStyle:
    colour: str
    dashes: tuple[float, ...]


def style(index: int) -> LineStyle:
    """Return the style of the line with this index. Dash patterns tell lines apart once the colours run out."""
    cycle, colour = divmod(index, len(_COLOURS))
    return LineStyle(_COLOURS[colour], _DASHES[cycle % len(_DASHES)])


def grey(index: int) -> LineStyle:
    """Return the style of a line that is only there for reference."""
    return LineStyle("#8c959f", _DASHES[index])


@dataclass(frozen=True)
class Series:
    name: str
    style: LineStyle
    line: Sequence[tuple[float, float]] = ()
    band: Sequence[tuple[float, float, float]] = ()
    """The points of a shaded band, each as (x, low, high)."""
    dots: Sequence[tuple[float, float]] = ()
    steps: Sequence[tuple[float, float]] = ()
    """The points of a line that stays level until the next."""


@dataclass(frozen=True)
class Chart:
    x_label: str
    y_label: str
    series: list[Series]
    """The series to draw. The HTML page, not the image, shows their names as a legend, in text that can wrap."""
    log: bool = False
    """True for a logarithmic x axis."""
    ticks: dict[float, str] | None = None
    """The label at each position on the x axis, or None for automatic ticks."""
    diagonal: bool = False
    """True to draw the line y = x, where both axes are shares that should ideally be equal."""
    is_count: bool = False
    """True if x takes only whole numbers."""
    y_range: tuple[float, float] | None = None
    """Values that the y axis must cover, so that several charts can share one."""


def image(chart: Chart) -> str:
    """Draw the chart and return it as an SVG data URI."""
    svg = io.BytesIO()
    with matplotlib.style.context(["default", _STYLE]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")  # the browser draws the text, in its own fonts
        figure = Figure(figsize=(4.2, 3.0), layout="tight")
        axes = figure.subplots()
        for series in chart.series:
            _draw(axes, series, band_alpha=min(0.15, 0.35 / len(chart.series)))
        _format_axes(axes, chart)
        figure.savefig(svg, format="svg", transparent=True, metadata=dict.fromkeys(("Date", "Creator", "Type")))
    return f"data:image/svg+xml;base64,{base64.b64encode(svg.getvalue()).decode()}"


def _draw(axes: Axes, series: Series, band_alpha: float) -> None:
    colour = series.style.colour
    if series.band:
        x, low, high = np.transpose(series.band)
        axes.fill_between(x, low, high, color=colour, alpha=band_alpha, linewidth=0)
    if series.dots:
        axes.plot(*np.transpose(series.dots), "o", color=colour, alpha=0.4, markersize=3.5, markeredgewidth=0)
    if series.steps:
        axes.step(*np.transpose(series.steps), where="post", color=colour, dashes=series.style.dashes)
    if series.line:
        marker = "o" if len(series.line) <= 20 else ""
        axes.plot(*np.transpose(series.line), color=colour, dashes=series.style.dashes, marker=marker, markersize=3.5)


def _format_axes(axes: Axes, chart: Chart) -> None:
    """Set the axes' labels, scales and ticks, and draw the diagonal if the chart has one."""
    axes.set(xlabel=_label_text(chart.x_label, width=44), ylabel=_label_text(chart.y_label, width=36))
    axes.yaxis.set_major_locator(MaxNLocator(5, steps=[1, 2, 5, 10]))
    axes.xaxis.set_major_locator(MaxNLocator(5, steps=[1, 2, 2.5, 5, 10], integer=chart.is_count))
    if chart.y_range:
        axes.update_datalim([(0, height) for height in chart.y_range], updatex=False)
        axes.autoscale_view()
    if chart.log:
        axes.set_xscale("log")
        low, high = axes.get_xlim()
        ticks_in_a_decade = (1, 3) if high / low < 300 else (1,)  # 1, 3, 10, 30, ... or only 1, 10, ...
        axes.xaxis.set_major_locator(LogLocator(subs=ticks_in_a_decade, numticks=6))
        axes.xaxis.set_minor_locator(NullLocator())
    axes.xaxis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:,g}"))
    if chart.ticks:
        _name_ticks(axes, chart.ticks)
    if chart.diagonal:
        low, high = axes.dataLim.intervalx
        axes.plot([low, high], [low, high], color=_GREY, linewidth=0.8, dashes=(4, 3), zorder=1.5)


def _name_ticks(axes: Axes, ticks: dict[float, str]) -> None:
    """Label the x axis at these positions: side by side if there are few, else upright and on one line each."""
    if len(ticks) > 5:
        names = [_label_text(name, width=18, max_lines=1) for name in ticks.values()]
        axes.set_xticks(list(ticks), names, rotation=90)
    else:
        names = [_label_text(name, width=40 // len(ticks)) for name in ticks.values()]
        axes.set_xticks(list(ticks), names, rotation=0)


def _label_text(text: str, width: int, max_lines: int = 3) -> str:
    """Return a user's text as a label: redacted, printable, and wrapped to `width`."""
    return textwrap.fill(printable(redact(text)), width, max_lines=max_lines, placeholder="…")
