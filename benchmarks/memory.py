"""The plan's memory against measured peaks, on the CPU: `python benchmarks/memory.py`.

Each run is a process of its own, which trains SmolLM2-135M's shape with random weights on pairs of the greatest length.
"""

import concurrent.futures
import itertools
import multiprocessing
import os
import re
import sys
import tempfile
from pathlib import Path

LAYERS, LENGTH = (6, 14, 24), 320  # the plan's constants were fitted at 4, 12 and 30 layers, and 256 tokens
WAYS = {"full": {}, "LoRA": {"model.tuning": "lora"}, "DPO": {"model.kind": "dpo"}}


def resident(field: str) -> int:
    return 1024 * int(re.findall(rf"{field}:\s+(\d+)", Path("/proc/self/status").read_text())[0])


def save(folder: str, layers: int) -> None:
    from transformers import AutoConfig, AutoModelForCausalLM, AutoTokenizer

    name = "HuggingFaceTB/SmolLM2-135M-Instruct"
    AutoModelForCausalLM.from_config(AutoConfig.from_pretrained(name, num_hidden_layers=layers)).save_pretrained(folder)
    AutoTokenizer.from_pretrained(name).save_pretrained(folder)


def measure(model: str, settings: dict[str, object]) -> tuple[float, int]:
    """Planned bytes, and those that the process gained from before the model was loaded."""
    sys.path.append(str(Path(__file__).parents[1] / "tests"))
    import dataclasses

    import numpy as np
    import peft  # noqa: F401
    import small_jobs

    from ordray.cache.outputs import FrozenOutputs
    from ordray.models.files.size import size_of
    from ordray.planning.fitting import training_bytes
    from ordray.training import worker  # noqa: F401

    rows = [
        {"prompt": "Hi", "response_a": f"{n} cat " * 300, "response_b": f"dog {n} " * 300, "label": 1.0} for n in "12"
    ]
    settings = settings | {"data.max_length": LENGTH, "train.token_budget": 2 * LENGTH, "train.evaluations": 0}
    with tempfile.TemporaryDirectory() as folder:
        job = small_jobs.make_job(folder, model, settings | {"train.epochs": 1}, rows)
        job = dataclasses.replace(job, export_to=None, to_score=job.to_score[:1])
        size = size_of(model, False)
        Path("/proc/self/clear_refs").write_text("5")  # which resets the peak
        before = resident("VmRSS")
        reference = FrozenOutputs(np.zeros(len(job.sequences), np.float32), frozenset())
        small_jobs.run(job, frozen=reference if job.config.model.kind == "dpo" else None)
        assert size is not None
        return training_bytes(size, job.config), resident("VmHWM") - before


def main(precision: str = "bf16") -> None:
    os.environ.update(TRANSFORMERS_VERBOSITY="error", DS_ACCELERATOR="cpu", TQDM_DISABLE="1")
    context = multiprocessing.get_context("spawn")
    print("| layers | training | planned, GB | measured, GB | error |\n|---|---|---|---|---|")
    with (
        tempfile.TemporaryDirectory() as folder,
        concurrent.futures.ProcessPoolExecutor(1, context, max_tasks_per_child=1) as pool,
    ):
        for layers in LAYERS:
            save(f"{folder}/{layers}", layers)
        for layers, (way, settings) in itertools.product(LAYERS, WAYS.items()):
            planned, found = pool.submit(
                measure, f"{folder}/{layers}", settings | {"train.precision": precision}
            ).result()
            print(
                f"| {layers} | {way} | {planned / 1e9:.2f} | {found / 1e9:.2f} | {planned / found - 1:+.0%} |",
                flush=True,
            )


if __name__ == "__main__":
    main(*sys.argv[1:])
