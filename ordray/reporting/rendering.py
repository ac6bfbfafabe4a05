"""Rendering results as HTML with the Jinja templates."""

import shlex
from collections import Counter
from dataclasses import dataclass
from typing import Any

import jinja2
import numpy as np
import yaml
from markupsafe import Markup
from matplotlib.ticker import MaxNLocator

from ordray.config import Config, non_default
from ordray.documents import from_json, to_json
from ordray.errors import printable, redact
from ordray.evaluation.audit.raters import RaterTables, is_doubtful
from ordray.evaluation.results import Details
from ordray.metrics.paired import Mean, interval_text
from ordray.metrics.quality import METRICS, format_metric
from ordray.outputs.folder import File, Folder
from ordray.outputs.record import Record
from ordray.reporting import audit, charts, check, plots
from ordray.reporting.folder_contents import AuditResults, CheckResults, Results
from ordray.reporting.words import numbers
from ordray.reporting.words import run as words


@dataclass(frozen=True)
class Axis:
    """The axis of a chart of intervals. The browser lays out such a chart, so that names of any length can wrap."""

    ticks: list[float]

    @classmethod
    def around(cls, estimates: list[Mean], *also: float) -> "Axis":
        """Return an axis with round ticks that covers the estimates, their intervals and the values in `also`."""
        values = [
            value for row in to_json(estimates) for value in (row["mean"], row["low"], row["high"]) if value is not None
        ]
        locator = MaxNLocator(5, steps=[1, 2, 5, 10])
        low, high = min([*values, *also], default=0), max([*values, *also], default=1)
        margin = (high - low) / 50 if high - low > 1e-6 else 0.01
        return cls([round(float(tick), 10) + 0.0 for tick in locator.tick_values(low - margin, high + margin)])

    def at(self, value: float) -> str:
        """Return the value's position along the axis, as a CSS percentage."""
        return f"{(value - self.ticks[0]) / (self.ticks[-1] - self.ticks[0]):.2%}"


def render(results: Results | AuditResults | CheckResults) -> str:
    """Return the HTML page of a command's results."""
    if isinstance(results, CheckResults):
        return _render_check(results)
    return _render_audit(results) if isinstance(results, AuditResults) else _render_training(results)


def _render_training(results: Results) -> str:
    """Return the page of a run, evaluation or sweep."""
    summary = results.summary
    return _template("report.html").render(
        **vars(results),
        **_common_variables(results.folder, results.record, results.config, results.details),
        decided=summary or results.runs["model"][0],
        label_charts=plots.label_curves(summary) if summary else [],
        run=results.shown,
        verdict=summary["verdict"] if summary else words.run_verdict(results.runs["model"][0]),
        styles=plots.styles(results),
        curves=plots.curves(results),
        reliability=plots.reliability(results),
        effects=plots.effects(results),
        histograms=_histograms(results),
        length=_length_text(results),
        generations=(summary or results.runs["model"][0]).get("generations"),
    )


def _render_audit(results: AuditResults) -> str:
    return _template("audit.html").render(
        vars(results) | audit.page_variables(results.audit),
        **_common_variables(results.folder, results.record, results.config, results.details),
    )


def _render_check(results: CheckResults) -> str:
    return _template("check.html").render(
        vars(results) | check.page_variables(results.check),
        **_how_to_repeat(results.folder, results.record, results.config),
    )


def _template(name: str) -> jinja2.Template:
    """Load a Jinja template, with the filters, tests and globals that the pages use."""
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("ordray.reporting"),
        autoescape=True,
        finalize=_safe_to_show,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {
        "number": format_metric,
        "interval": lambda result, signed=False: interval_text(to_json(result), signed),
        "settings": numbers.settings_text,
    }
    environment.filters |= {"commas": "{:,}".format, "percent": numbers.percent, "image": charts.image}
    environment.filters |= {"win_rate": words.win_rate_text}
    environment.filters |= {"learned": words.learned_lines} | audit.FILTERS
    environment.globals |= {"counts_text": numbers.counts_text}
    environment.tests["doubtful"] = is_doubtful
    environment.globals |= {"METRICS": METRICS, "METRIC_NAMES": numbers.METRIC_NAMES}
    environment.filters |= {"effect_rows": words.effect_rows, "selection": words.selection_lines}
    environment.globals |= {"axis_around": Axis.around, "axis_of": Axis}
    return environment.get_template(name)


def _common_variables(folder: Folder, record: Record, config: Config, details: Details) -> dict[str, object]:
    """Return the template variables of a page about labelled pairs: on the raters, and on how to repeat the command."""
    return {
        "options": plots.options(details),
        "verdicts": Counter(map(audit.rater_verdict, from_json(RaterTables, details).raters)).most_common(),
        **_how_to_repeat(folder, record, config),
    }


def _how_to_repeat(folder: Folder, record: Record, config: Config) -> dict[str, object]:
    """Return the template variables of a page's last section."""
    model = [config.model.name] if record["command"] == "check" else []
    return {
        "command": shlex.join(["ordray", record["command"], *model, folder / File.CONFIG, "output=NEW"]),
        "changed": _changed_settings(config),
    }


def _safe_to_show(value: Any) -> Any:
    """Redact secrets and control characters in a value that a template prints. Jinja then escapes the result."""
    return value if isinstance(value, Markup) else printable(redact(str(value)))


def _length_text(results: Results) -> str | None:
    """Return the sentences on the shown run's length bias, or None if it was not measured."""
    return words.length_text(results.shown["length"]) if results.shown and "length" in results.shown else None


def _histograms(results: Results) -> dict[str, list[float]]:
    """Return, for each arm, the fraction of its training labels at each tenth from 0 to 1."""
    counts = {
        arm: np.sum([run["training"]["histogram"] for run in runs], axis=0)
        for arm, runs in results.runs.items()
        if runs and "training" in runs[0]
    }
    return {arm: (bins / max(bins.sum(), 1)).tolist() for arm, bins in counts.items()}


def _changed_settings(config: Config) -> str:
    """Return the settings that differ from the defaults as YAML, without `output` and `cache`."""
    kept = {key: value for key, value in non_default(config).items() if key not in ("output", "cache")}
    return yaml.safe_dump(kept, sort_keys=False, allow_unicode=True, width=float("inf")).strip() if kept else ""
