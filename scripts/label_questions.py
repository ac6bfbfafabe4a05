"""Plant faults in real labels, and print what ordray finds: `python scripts/label_questions.py DATA OUTPUT`.

DATA is the folder that scripts/fetch_data.py fills. docs/results.md reports the figures.
"""

import functools
import sys

import numpy as np
import pandas as pd

import ordray
from ordray.cluster.runtime.connect import connect

MODEL = {"model.layers": 10, "model.tuning": "head", "model.head_penalty": "auto"}


@functools.cache
def labels(name: str) -> pd.DataFrame:
    ordray.label({"data.path": f"{DATA}/{name}", "output": f"{OUTPUT}/{name}"})
    return pd.read_parquet(f"{OUTPUT}/{name}/labels.parquet")[["id", "prompt", "response_a", "response_b", "label"]]


def with_reversed(pairs: pd.DataFrame, is_reversed: pd.Series) -> pd.DataFrame:
    return pairs.assign(label=pairs.label.mask(is_reversed, 1 - pairs.label))


def reversed_labels(name: str, seed: int) -> tuple[float, float]:
    """Reverse a tenth of the decisive labels. Returns their share among the 5% most doubted, and among all pairs."""
    pairs, output = labels(name), f"{OUTPUT}/{name}-suspects-{seed}"
    flipped = pairs.id[pairs.label != 0.5].sample(frac=0.1, random_state=seed)
    settings = MODEL | {"audit.suspects": len(pairs) // 20, "seed": seed, "output": output}
    ordray.audit(settings, data=with_reversed(pairs, pairs.id.isin(flipped)))
    return pd.read_csv(f"{output}/suspects.csv", dtype=str).id.isin(flipped).mean(), len(flipped) / len(pairs)


def planted_batch(name: str, is_reversed: bool, seed: int) -> str:
    """Make a third of the prompts a new batch, and return the decision on it."""
    pairs, output = labels(name), f"{OUTPUT}/{name}-batch-{is_reversed}-{seed}"
    is_new = pairs.prompt.isin(pairs.prompt.drop_duplicates().sample(frac=1 / 3, random_state=seed))
    pairs = with_reversed(pairs, is_new & is_reversed)
    sources = {"old": f"{output}-old.parquet", "new": f"{output}-new.parquet"}
    pairs[~is_new].to_parquet(sources["old"])
    pairs[is_new].to_parquet(sources["new"])
    arms = {"without": {"data.sources.new.weight": 0}, "with": {}}
    return ordray.sweep(MODEL | {"data.sources": sources, "sweep.arms": arms, "output": output})["decision"]


def shuffled_labels(name: str) -> str:
    pairs = labels(name).assign(label=np.random.default_rng(0).permutation(labels(name).label))
    return ordray.sweep("more_labels", {"output": f"{OUTPUT}/{name}-shuffled"}, data=pairs)["decision"]


if __name__ == "__main__":
    DATA, OUTPUT = sys.argv[1:]
    with connect(ordray.Config()):  # one cluster for all
        for name in ("tulu-eval", "webis-rag"):
            found, by_chance = np.mean([reversed_labels(name, seed) for seed in range(5)], axis=0)
            print(f"{name}: {found:.1%} of the most doubted labels are reversed ones, and {by_chance:.0%} of all")
            print(f"{name}, with a reversed batch: {planted_batch(name, True, 0)}")
        print(f"tulu-eval, shuffled: {shuffled_labels('tulu-eval')}")
        left_out = sum(planted_batch("tulu-eval", False, seed).startswith("Leave") for seed in range(20))
        print(f"tulu-eval: a good batch is left out in {left_out} of 20 tries")
