"""What work would take, under `--dry-run`, and what the cache takes, on the terminal."""

from ordray.reporting.tables import Lines, Result, table

_FITS = {True: "It fits.", False: "It does not fit.", None: "Whether it fits is not known."}


def show_training_cost(plan: Result) -> Lines:
    """Yield the estimate of `train --dry-run` or `sweep --dry-run`."""
    unit = "run"
    if plan.get("trials"):
        unit = "trial"
        yield from _trials(plan)
    yield (
        f"A {unit} needs {plan['workers']} worker(s) at ZeRO stage {plan['zero_stage']}, each "
        f"with a CPU and, on a cluster with GPUs, {plan['gpus_a_worker']:g} GPU. "
        f"A scoring actor needs {plan['gpus_a_scoring_actor']:g} GPU there."
    )

    rows = [[f"GPU memory for {work}, GB", _amount(size)] for work, size in plan["gpu_memory_gb"].items()]
    rows.append(["GPU-hours", _amount(plan["gpu_hours"])])
    rows.append(["storage, GB", _amount(plan["storage_gb"])])
    yield table("An estimate", ["", ""], rows)
    yield from plan["assumptions"]
    yield _FITS[plan["fits"]]
    yield from plan["faults"]


def _trials(plan: Result) -> Lines:
    trials = plan["trials"]
    _name, *columns = trials[0]
    rows = [[_setting(trial[column]) for column in columns] for trial in trials]
    title = "Trials" if len(trials) == plan["size"] else "The first trials"
    yield table(title, columns, rows)
    yield f"Up to {plan['size']:,} trials; launcher: {plan['launcher']}."


def _setting(value: object) -> str:
    if isinstance(value, float):
        return f"{value:.3g}"
    return str(value)


def _amount(value: float | None) -> str:
    if value is None:
        return "–"
    return f"{value:,.1f}"


def show_judge_cost(result: Result) -> Lines:
    yield f"It would take {result['requests']:,} requests and about {result['tokens']:,} tokens."
    yield from result["assumptions"]


def show_cache(result: Result) -> Lines:
    rows = []
    for entry in result["entries"]:
        state = "in use" if entry["in_use"] else ""
        rows.append([entry["name"], _amount(entry["bytes"] / 1e6), entry["last_used"], state])
    yield table(result["cache"], ["", "MB", "last used", ""], rows)
    for entry in result["removed"]:
        yield f"Removed {entry['name']}: {_amount(entry['bytes'] / 1e6)} MB"
