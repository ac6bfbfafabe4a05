"""Rendering results as HTML with the Jinja templates."""

import base64
import functools
import hashlib
import importlib.resources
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
from ordray.config.schema import MetricName
from ordray.errors import printable, redact
from ordray.evaluation.audit.raters import is_doubtful
from ordray.evaluation.results import Details, Metrics, RunMetrics
from ordray.evaluation.sweep_results import Summary
from ordray.metrics.figure import HasMean, Mean
from ordray.metrics.quality import METRICS
from ordray.outputs.folder import File, Folder
from ordray.outputs.record import Record
from ordray.reporting import audit, charts, check, plots, policies
from ordray.reporting.folder_contents import (
    AnyResults,
    AuditResults,
    CheckResults,
    PoliciesResults,
    Results,
    UnfinishedResults,
)
from ordray.reporting.next_steps.carried import model_word
from ordray.reporting.trials.axes import short_text
from ordray.reporting.trials.page import finished_variables, unfinished_variables
from ordray.reporting.words import numbers
from ordray.reporting.words.run import (
    learned_lines,
    length_text,
    run_verdict,
    selection_lines,
    trained_on_lines,
    win_rate_text,
)
from ordray.reporting.words.selection import CURVE_HEADER, curve_lines, curve_rows
from ordray.reporting.words.standing import cost_text, duration_text, progress_text
from ordray.reporting.words.sweep import effect_rows
from ordray.reporting.words.sweep_answer import importance_sentence


@dataclass(frozen=True)
class Axis:
    """The axis of a chart of intervals. The browser lays out such a chart, so that names of any length can wrap."""

    ticks: list[float]

    @classmethod
    def around(cls, estimates: list[HasMean], *also: float) -> "Axis":
        """Return an axis with round ticks that covers the estimates, their intervals and the values in `also`."""
        values = list(also)
        for estimate in estimates:
            values += [value for value in (estimate.mean, estimate.low, estimate.high) if value is not None]
        low = min(values, default=0)
        high = max(values, default=1)
        padding = (high - low) / 50 if high - low > 1e-6 else 0.01
        ticks = MaxNLocator(5, steps=[1, 2, 5, 10]).tick_values(low - padding, high + padding)
        return cls([round(float(tick), 10) + 0.0 for tick in ticks])  # adding 0.0 turns -0.0 into 0.0

    def at(self, value: float) -> str:
        """Return the value's position along the axis, as a CSS percentage."""
        return f"{(value - self.ticks[0]) / (self.ticks[-1] - self.ticks[0]):.2%}"


def render(results: AnyResults) -> str:
    """Return the HTML page of a command's results."""
    if isinstance(results, PoliciesResults):
        return _render_policies(results)
    if isinstance(results, CheckResults):
        return _render_check(results)
    if isinstance(results, AuditResults):
        return _render_audit(results)
    if isinstance(results, UnfinishedResults):
        return _render_unfinished(results)
    return _render_training(results)


def _render_unfinished(results: UnfinishedResults) -> str:
    return _template("unfinished.html").render(
        **vars(results),
        **_how_to_repeat(results.folder, results.record, results.config),
        **unfinished_variables(results),
    )


def _render_training(results: Results) -> str:
    """Return the page of a run, evaluation or sweep."""
    outcome: Summary | Metrics
    if results.summary:  # only a sweep has one
        outcome = results.summary
        variables = finished_variables(results, outcome)
    else:
        outcome = results.runs["model"][0]  # the only run
        variables = {"verdict": run_verdict(outcome.held_out)}
    return _template("report.html").render(
        **vars(results),
        **variables,
        **_common_variables(results.folder, results.record, results.config, results.details),
        decided=outcome,  # its `decision` and `next` command head the page
        generations=outcome.generations,
        run=results.shown,
        styles=plots.styles(results),
        curves=plots.curves(results),
        label_charts=plots.label_curves(results),
        reliability=plots.reliability(results),
        selections=plots.selections(results),
        histograms=_histograms(results),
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


def _render_policies(results: PoliciesResults) -> str:
    return _template("policies.html").render(
        vars(results) | policies.page_variables(results.policies),
        **_how_to_repeat(results.folder, results.record, results.config),
    )


def _template(name: str) -> jinja2.Template:
    return _environment().get_template(name)


@functools.cache  # a running sweep draws its page again and again
def _environment() -> jinja2.Environment:
    """Return Jinja's environment, with the filters, tests and globals that the pages use."""
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("ordray.reporting"),
        autoescape=True,
        finalize=_safe_to_show,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {
        "number": numbers.format_metric,
        "interval": numbers.interval_text,
        "percent": numbers.percent,
        "commas": "{:,}".format,
        "settings": numbers.settings_text,
        "image": charts.image,
        "p": numbers.format_p,
        "direction": _direction,
        "duration": duration_text,
        "cost": cost_text,
        "progress": progress_text,
        "short": short_text,
        "importance": importance_sentence,
        "trained_on": trained_on_lines,
        "curve_lines": curve_lines,
        "curve_rows": curve_rows,
        "effect_rows": effect_rows,
        "learned": learned_lines,
        "length_bias": length_text,
        "selection": selection_lines,
        "win_rate": win_rate_text,
        **audit.FILTERS,
    }
    environment.tests["doubtful"] = is_doubtful
    script = (importlib.resources.files("ordray.reporting") / "templates/sort.js").read_text(encoding="utf-8")
    environment.globals |= {
        "SORT_SCRIPT": Markup(script),
        "SORT_SCRIPT_HASH": base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),  # no other may run
        "CURVE_HEADER": CURVE_HEADER,
        "METRICS": METRICS,
        "METRIC_NAMES": numbers.METRIC_NAMES,
        "Mean": Mean,
        "axis_around": Axis.around,
        "axis_of": Axis,
        "counts_text": numbers.counts_text,
    }
    return environment


def _direction(metric: MetricName) -> str:
    if METRICS[metric].higher_is_better:
        return "higher is better"
    return "lower is better"


def _common_variables(folder: Folder, record: Record, config: Config, details: Details) -> dict[str, object]:
    """Return the template variables of a page about labelled pairs: on the raters, and on how to repeat the command."""
    return {
        "options": plots.options(details),
        "verdicts": Counter(map(audit.rater_verdict, details.raters)).most_common(),
        **_how_to_repeat(folder, record, config),
    }


def _how_to_repeat(folder: Folder, record: Record, config: Config) -> dict[str, object]:
    """Return the template variables of a page's last section."""
    words = ["ordray", record["command"]]
    if record["command"] == "policies":
        words = ["ordray", "score"]
    if record["command"] == "check":
        words.append(model_word(config.model.name))
    return {
        "command": shlex.join([*words, folder / File.CONFIG, f"output={folder.unused_beside('again')}"]),
        "changed": _changed_settings(config),
    }


def _safe_to_show(value: Any) -> Any:
    """Redact secrets and control characters in a value that a template prints. Jinja then escapes the result."""
    if isinstance(value, Markup):
        return value
    return printable(redact(str(value)))


def _histograms(results: Results) -> dict[str, list[float]]:
    """Return, for each arm, the fraction of its training labels at each tenth from 0 to 1."""
    histograms = {}
    for arm, runs in results.runs.items():
        by_seed = [run.training.histogram for run in runs if isinstance(run, RunMetrics)]
        if by_seed:
            counts = np.sum(by_seed, axis=0)
            histograms[arm] = (counts / max(counts.sum(), 1)).tolist()
    return histograms


def _changed_settings(config: Config) -> str:
    """Return the settings that differ from the defaults as YAML, without `output` and `cache`."""
    kept = {key: value for key, value in non_default(config).items() if key not in ("output", "cache")}
    if not kept:
        return ""
    if "sweep.space" in kept:  # without the kinds of range that a key does not use
        kept["sweep.space"] = config.sweep.model_dump(mode="json", exclude_none=True)["space"]
    return yaml.safe_dump(kept, sort_keys=False, allow_unicode=True, width=float("inf")).strip()
