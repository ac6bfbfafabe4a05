"""Print the table of docs/performance.md: `python benchmarks/run.py [NAME ...] [--device cuda]`."""

import argparse
import multiprocessing
import os
import tempfile
from pathlib import Path

NAMES = (
    "reward",
    "short",
    "profile",
    "compiling",
    "dpo",
    "logits",
    "system",
    "ranked",
    "scoring",
    "planning",
    "serving",
    "start",
    "trials",
    "demo",
    "sweep",
    "audit",
    "scale",
)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"any of {', '.join(NAMES)}; by default all")
    parser.add_argument("--device", choices=("cpu", "cuda"), default="cpu")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--layers", type=int, default=30, help="of SmolLM2's 30")
    parser.add_argument("--pairs", type=int, help="by default 32 on a CPU and 1,024 on a GPU")
    parser.add_argument("--repeats", type=int, default=1, help="of each measurement, whose median is taken")
    parser.add_argument("--fused", action="store_true", help="time compiled kernels too, as is always done on a GPU")
    options = parser.parse_args()
    if "ORDRAY_DATA" not in os.environ:
        parser.error("set ORDRAY_DATA to the folder of public data sets that docs/results.md describes")
    if unknown := set(options.names) - set(NAMES):
        parser.error(f"no benchmark is called {unknown.pop()}")
    on_gpu = options.device == "cuda"
    os.environ.update(
        {} if on_gpu else {"CUDA_VISIBLE_DEVICES": ""},
        TRANSFORMERS_VERBOSITY="error",
        DS_ACCELERATOR=options.device,
        TQDM_DISABLE="1",
    )
    # A process that has touched CUDA cannot fork, and DeepSpeed touches it when it is imported.
    multiprocessing.set_forkserver_preload(
        [] if on_gpu else ["against_trl", "trl.trainer.dpo_trainer", "trl.trainer.reward_trainer"]
    )
    os.environ["PYTHONPATH"] = os.pathsep.join(
        [str(Path(__file__).parent), *filter(None, [os.environ.get("PYTHONPATH")])]
    )

    import against_trl
    import operators
    import planning
    import serving
    import whole_commands
    from setting import Setting

    benchmarks = vars(against_trl) | vars(operators) | vars(planning) | vars(serving) | vars(whole_commands)
    with tempfile.TemporaryDirectory(prefix="ordray-bench-") as folder:
        layers, pairs = options.layers, options.pairs or (1024 if on_gpu else 32)
        setting = Setting(
            Path(folder), options.device, options.threads, layers, pairs, options.repeats, options.fused or on_gpu
        )
        print("| work | measured |\n|---|---|")
        for name in options.names or NAMES:
            for row in benchmarks[name](setting):
                print(f"| {' | '.join(row)} |", flush=True)


if __name__ == "__main__":
    main()
