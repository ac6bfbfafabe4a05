"""Printing a command's result on stdout: the decision first, then the command's own view, then where the files are."""

from collections.abc import Callable

from rich.console import Console

from ordray.documents import from_json
from ordray.evaluation.results import Generations
from ordray.reporting.audit import show_audit
from ordray.reporting.check import show_check
from ordray.reporting.tables import Lines, Result, literal
from ordray.reporting.views import costs, data
from ordray.reporting.views.comparison import show_comparison
from ordray.reporting.views.run import show_run
from ordray.reporting.views.sweep import show_demo, show_sweep
from ordray.reporting.words.run import win_rate_text


def show(view: str, result: Result) -> None:
    """Print a command's result. `view` is a key of `VIEWS`."""
    console = Console()
    if not console.is_terminal:
        console.width = 200
    for part in _parts(view, result):
        if isinstance(part, str):
            console.print(literal(part), soft_wrap=True)
        else:
            console.print(part, soft_wrap=False)


def _parts(view: str, result: Result) -> Lines:
    if "decision" in result:
        yield result["decision"]
        yield f"Next: {result['next']}\n"
    yield from VIEWS[view](result)
    if result.get("generations"):
        generations = from_json(Generations, result["generations"])
        yield win_rate_text(generations)
        for warning in generations.warnings:
            yield f"Warning: {warning}"
    if "output" in result:
        yield f"Results are in {result['output']}"


def show_stopped(_: Result) -> Lines:
    """Yield the line that `ordray serve` prints when it ends."""
    yield "Stopped."


def show_simulation(result: Result) -> Lines:
    from ordray.reporting.simulation import tables  # loads matplotlib
    from ordray.simulation.theory import Simulation

    yield from tables(from_json(Simulation, result))


VIEWS: dict[str, Callable[[Result], Lines]] = {
    "audit": show_audit,
    "cache": costs.show_cache,
    "check": show_check,
    "comparison": show_comparison,
    "demo": show_demo,
    "inspection": data.show_inspection,
    "judge": data.show_judge,
    "judge_cost": costs.show_judge_cost,
    "labels": data.show_labels,
    "run": show_run,
    "scores": data.show_scores,
    "simulation": show_simulation,
    "stopped": show_stopped,
    "sweep": show_sweep,
    "training_cost": costs.show_training_cost,
}
