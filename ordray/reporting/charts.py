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

_COLOURS = ("#0072b2", "#e69f00", "#009e73", "#cc79a7", "#56b4e9", "#d55e00")  # Okabe and Ito's, safe for all eyes
_DASHES = ((), (4, 2), (1, 1.5))
_GREY, _FAINT = "#59636e", "#e6e9ed"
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
    **{f"{axis}tick.{key}": value for axis in "xy" for key, value in (("color", _GREY), ("major.size", 0))},
}


@dataclass(frozen=True)
class LineStyle:
    colour: str
    dashes: tuple[float, ...]


def style(index: int) -> LineStyle:
    """Dashes tell lines apart once the colours run out."""
    lap, place = divmod(index, len(_COLOURS))
    return LineStyle(_COLOURS[place], _DASHES[lap % len(_DASHES)])


@dataclass(frozen=True)
class Series:
    name: str
    style: LineStyle
    line: Sequence[tuple[float, float]] = ()
    band: Sequence[tuple[float, float, float]] = ()
    """Each x with its low and high."""
    dots: Sequence[tuple[float, float]] = ()


@dataclass(frozen=True)
class Chart:
    x_label: str
    y_label: str
    series: list[Series]
    """The page sets their names as a legend, in text that can wrap."""
    log: bool = False
    ticks: dict[float, str] | None = None
    diagonal: bool = False
    """Both axes are shares, and would be equal if all were well."""


def image(chart: Chart) -> str:
    """A data URI."""
    svg = io.BytesIO()
    with matplotlib.style.context(["default", _STYLE]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")  # the browser draws the text, in its own fonts
        figure = Figure(figsize=(4.2, 3.0), layout="tight")
        axes = figure.subplots()
        for series in chart.series:
            _draw(axes, series, shade=min(0.15, 0.35 / len(chart.series)))
        _label(axes, chart)
        figure.savefig(svg, format="svg", transparent=True, metadata=dict.fromkeys(("Date", "Creator", "Type")))
    return f"data:image/svg+xml;base64,{base64.b64encode(svg.getvalue()).decode()}"


def _draw(axes: Axes, series: Series, shade: float) -> None:
    colour = series.style.colour
    if series.band:
        x, low, high = np.transpose(series.band)
        axes.fill_between(x, low, high, color=colour, alpha=shade, linewidth=0)
    if series.dots:
        axes.plot(*np.transpose(series.dots), "o", color=colour, alpha=0.4, markersize=3.5, markeredgewidth=0)
    if series.line:
        marker = "o" if len(series.line) <= 20 else ""
        axes.plot(*np.transpose(series.line), color=colour, dashes=series.style.dashes, marker=marker, markersize=3.5)


def _label(axes: Axes, chart: Chart) -> None:
    axes.set(xlabel=_plain(chart.x_label, 44), ylabel=_plain(chart.y_label, 36))
    axes.yaxis.set_major_locator(MaxNLocator(5, steps=[1, 2, 5, 10]))
    axes.xaxis.set_major_locator(MaxNLocator(5, steps=[1, 2, 2.5, 5, 10], integer=chart.x_label == "step"))
    if chart.log:
        axes.set_xscale("log")
        low, high = axes.get_xlim()
        axes.xaxis.set_major_locator(LogLocator(subs=(1, 3) if high / low < 300 else (1,), numticks=6))
        axes.xaxis.set_minor_locator(NullLocator())
    axes.xaxis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:,g}"))
    if chart.ticks:
        crowded = len(chart.ticks) > 5
        names = [_plain(name, 18 if crowded else 40 // len(chart.ticks), crowded) for name in chart.ticks.values()]
        axes.set_xticks(list(chart.ticks), names, rotation=90 * crowded)
    if chart.diagonal:
        low, high = axes.dataLim.intervalx
        axes.plot([low, high], [low, high], color=_GREY, linewidth=0.8, dashes=(4, 3), zorder=1.5)


def _plain(text: str, width: int, one_line: bool = False) -> str:
    """Users' text, fit to show and to fit."""
    return textwrap.fill(printable(redact(text)), width, max_lines=1 if one_line else 3, placeholder="…")
