"""From results to HTML."""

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
from ordray.errors import printable, redact
from ordray.feedback.raters import is_doubtful
from ordray.metrics.comparison import Interval, interval_text
from ordray.metrics.quality import METRICS, number
from ordray.reporting import charts, plots, words
from ordray.reporting.results import AuditResults, Results
from ordray.runs.folder import File, Folder
from ordray.runs.results import Details, Record


@dataclass(frozen=True)
class Axis:
    """The scale of a chart of intervals. The browser lays that out, so that names of any length can wrap."""

    ticks: list[float]

    @classmethod
    def around(cls, estimates: list[Interval], *also: float) -> "Axis":
        values = [
            value for each in estimates for value in (each["mean"], each["low"], each["high"]) if value is not None
        ]
        locator = MaxNLocator(5, steps=[1, 2, 5, 10])
        low, high = min([*values, *also], default=0), max([*values, *also], default=1)
        margin = (high - low) / 50 if high - low > 1e-6 else 0.01
        return cls([round(float(tick), 10) + 0.0 for tick in locator.tick_values(low - margin, high + margin)])

    def at(self, value: float) -> str:
        return f"{(value - self.ticks[0]) / (self.ticks[-1] - self.ticks[0]):.2%}"


def render(results: Results) -> str:
    summary = results.summary
    return _template("report.html").render(
        **vars(results),
        **_on_data(results.folder, results.record, results.config, results.details),
        run=results.shown,
        verdict=summary["verdict"] if summary else words.run_verdict(results.runs["model"][0]),
        styles=plots.styles(results),
        curves=plots.curves(results),
        reliability=plots.reliability(results),
        effects=plots.effects(results),
        histograms=_histograms(results),
        length=_length(results),
        generations=(summary or results.runs["model"][0]).get("generations"),
    )


def render_audit(results: AuditResults) -> str:
    audit = results.audit
    return _template("audit.html").render(
        **vars(results),
        **_on_data(results.folder, results.record, results.config, results.details),
        verdict=audit["verdict"],
        systems=[system | {"mean": system["value"]} for system in audit["systems"]],
    )


def _template(name: str) -> jinja2.Template:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("ordray.reporting"),
        autoescape=True,
        finalize=_safe_to_show,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {"number": number, "interval": interval_text, "settings": words.settings_text}
    environment.filters |= {"commas": "{:,}".format, "percent": words.percent, "image": charts.image}
    environment.filters |= {"figure": words.figure_text, "exclusion": words.exclusion, "win_rate": words.win_rate_text}
    environment.filters |= {"learned": words.learned_lines, "rater": words.rater_text}
    environment.globals |= {"OF_A_MODEL_RATER": words.OF_A_MODEL_RATER, "counts_text": words.counts_text}
    environment.tests["doubtful"] = is_doubtful
    environment.globals |= {"METRICS": METRICS, "METRIC_NAMES": words.METRIC_NAMES, "FIGURES": words.FIGURES}
    environment.globals["axis_around"] = Axis.around
    return environment.get_template(name)


def _on_data(folder: Folder, record: Record, config: Config, details: Details) -> dict[str, object]:
    """What every page shows."""
    return {
        "options": plots.options(details),
        "verdicts": Counter(rater["verdict"] for rater in details["raters"]).most_common(),
        "command": shlex.join(["ordray", record["command"], folder / File.CONFIG, "output=NEW"]),
        "changed": _changed_settings(config),
    }


def _safe_to_show(value: Any) -> Any:
    """Every value that a template prints passes through here, and is then escaped."""
    return value if isinstance(value, Markup) else printable(redact(str(value)))


def _length(results: Results) -> str | None:
    return words.length_text(results.shown["length"]) if results.shown and "length" in results.shown else None


def _histograms(results: Results) -> dict[str, list[float]]:
    """The share of each arm's training labels at each tenth."""
    counts = {
        arm: np.sum([run["training"]["histogram"] for run in runs], axis=0)
        for arm, runs in results.runs.items()
        if runs and "training" in runs[0]
    }
    return {arm: (each / max(each.sum(), 1)).tolist() for arm, each in counts.items()}


def _changed_settings(config: Config) -> str:
    kept = {key: value for key, value in non_default(config).items() if key not in ("output", "cache")}
    return yaml.safe_dump(kept, sort_keys=False, allow_unicode=True, width=float("inf")).strip() if kept else ""
