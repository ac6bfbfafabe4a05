"""What a race would have saved and lost on finished grids: `python benchmarks/race.py FOLDER...`.

Each folder is a sweep with `search: grid` and one split, such as those of `studies/race_*.yaml`. The race's own rule is
replayed on its trials.csv in many orders of the seeds. A gap is the mean validation metric of the race's winner less
that of the grid's best setting, in units of that setting's standard deviation over seeds.
"""

import sys

import numpy as np
import pandas as pd

from ordray import load_config
from ordray.metrics.quality import METRICS
from ordray.sweeps import race

ORDERS = 2000
COLUMNS = ["grid", "arm", "settings", "seeds", "trials %", "a seed's sd", "same winner %", "gap under 1 %"]
COLUMNS += ["mean gap", "largest gap"]


def grids(folder: str) -> dict[str, np.ndarray]:
    """Return each arm's validation losses, shape (settings, seeds)."""
    config = load_config(f"{folder}/config.yaml")
    sweep = config.sweep
    trials = pd.read_csv(f"{folder}/trials.csv", converters=dict.fromkeys(["arm", *sweep.space], str))
    if sweep.search != "grid" or not sweep.space or set(trials["status"]) != {"finished"}:
        sys.exit(f"{folder} is not a grid whose trials have all finished.")
    if config.data.split_seed is None:
        sys.exit(f"{folder} has a split for each seed, and a race has one. Run it with data.split_seed=0.")
    trials["loss"] = trials[f"validation.{sweep.metric}"].map(METRICS[sweep.metric].as_loss)
    by_arm = trials.groupby("arm", sort=False)
    return {arm: rows.pivot(index=list(sweep.space), columns="seed", values="loss").to_numpy() for arm, rows in by_arm}


def replay(losses: np.ndarray) -> list[str]:
    """Return the cells of one arm's row, from `settings` on."""
    settings, seeds = losses.shape
    means = losses.mean(axis=1)
    deviation = losses[means.argmin()].std(ddof=1)
    random = np.random.default_rng(0)
    winners = [race.winner(random.permutation(losses, axis=1).tolist()) for _ in range(ORDERS)]
    gaps = (means[winners] - means.min()) / deviation
    return [
        str(settings),
        str(seeds),
        f"{100 * race.size(settings, seeds) / losses.size:.0f}",
        f"{deviation:.4f}",
        f"{100 * np.mean(gaps == 0):.1f}",
        f"{100 * np.mean(gaps < 1):.1f}",
        f"{gaps.mean():.2f}",
        f"{gaps.max():.2f}",
    ]


def main(folders: list[str]) -> None:
    print(*COLUMNS, sep=",")
    for folder in folders:
        for arm, losses in grids(folder).items():
            print(folder.rstrip("/").rpartition("/")[2], arm, *replay(losses), sep=",")


if __name__ == "__main__":
    main(sys.argv[1:])
