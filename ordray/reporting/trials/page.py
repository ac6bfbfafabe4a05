"""The template variables that only a sweep's page has."""

from ordray.config import Config
from ordray.config.schema import MetricName
from ordray.evaluation.sweep_decision import main_baselines
from ordray.evaluation.sweep_results import Summary
from ordray.reporting import plots
from ordray.reporting.charts import LineStyle, style
from ordray.reporting.folder_contents import Results, UnfinishedResults
from ordray.reporting.trials.parallel import parallel
from ordray.reporting.trials.plots import best_so_far, level_charts, trial_charts
from ordray.reporting.trials.search import Search, trial_row
from ordray.reporting.words.sweep import rest_of_verdict, split_sentences


def finished_variables(results: Results, summary: Summary) -> dict[str, object]:
    """Return the charts and the prose. The decision opens the page, or else the verdict; no sentence comes twice."""
    search = search_of(results.config, summary.metric, plots.styles(results), results.trials)
    heading, *opening = split_sentences(summary.decision or summary.verdict)
    on_export = None
    if summary.exported and summary.exported.decision in opening:
        on_export = summary.exported.decision
        opening.remove(on_export)
    return {
        "heading": heading,
        "opening": " ".join(opening),
        "on_export": on_export,
        "rest_of_verdict": rest_of_verdict(summary.verdict, said=summary.decision or summary.verdict),
        "main_baselines": main_baselines(summary),
        "search": search,
        "level_charts": level_charts(search, summary.effects or {}),
        "trial_charts": trial_charts(search),
        "parallel": parallel(search, summary.best, summary.best_arm.settings),
        "best_so_far": best_so_far(search),
    }


def unfinished_variables(results: UnfinishedResults) -> dict[str, object]:
    leaders = results.standing.arms
    arms = dict.fromkeys([*results.config.sweep.named_arms, *(leader.name for leader in leaders)])
    styles = {arm: style(index) for index, arm in enumerate(arms)}
    search = search_of(results.config, results.standing.metric, styles, results.trials)
    coordinates = None
    if leaders:
        coordinates = parallel(search, leaders[0].name, leaders[0].settings)
    return {"search": search, "parallel": coordinates, "best_so_far": best_so_far(search)}


def search_of(config: Config, metric: MetricName, styles: dict[str, LineStyle], rows: list[dict[str, str]]) -> Search:
    """Return a sweep's search, from the rows of its trials.csv."""
    trials = [trial_row(cells, config.sweep.space, metric) for cells in rows]
    return Search(space=config.sweep.space, metric=metric, styles=styles, trials=trials)
