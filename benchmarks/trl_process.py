"""What a TRL user would run: `python trl_process.py MODEL PAIRS STEPS OUTPUT [SEEDS]`. With seeds, under Ray Tune."""

import sys

RATES = (1e-4, 3e-4, 1e-3, 3e-3)


def train(model: str, path: str, steps: int, output: str, lr: float = 1e-5, seed: int = 0) -> dict[str, float]:
    """As ordray does, it holds out a tenth of the pairs to validate on and a tenth to test on."""
    import datasets
    import trl

    pairs = datasets.Dataset.from_json(path).shuffle(seed)
    tenth = len(pairs) // 10
    settings = {"per_device_train_batch_size": 32, "per_device_eval_batch_size": 32, "max_steps": steps, "seed": seed}
    settings |= {"use_cpu": True, "bf16": False, "gradient_checkpointing": False, "save_strategy": "no"}
    trainer = trl.RewardTrainer(
        model,
        args=trl.RewardConfig(output, learning_rate=lr, report_to=[], disable_tqdm=True, **settings),
        train_dataset=pairs.skip(2 * tenth),
        eval_dataset=pairs.take(2 * tenth),
    )
    trainer.train()
    if seed == 0:
        trainer.save_model()
    return trainer.evaluate()


def tune(model: str, path: str, steps: int, output: str, seeds: int) -> None:
    import ray.tune

    from ordray.cluster.runtime.connect import connect
    from ordray.config import Config

    def trial(given: dict[str, float]) -> dict[str, float]:
        return train(model, path, steps, f"{output}/{given['lr']}", given["lr"], int(given["seed"]))

    space = {"lr": ray.tune.grid_search(RATES), "seed": ray.tune.grid_search(range(seeds))}
    with connect(Config()):  # the same private cluster
        options = {
            "tune_config": ray.tune.TuneConfig(reuse_actors=True),
            "run_config": ray.tune.RunConfig(storage_path=output),
        }
        if errors := ray.tune.Tuner(trial, param_space=space, **options).fit().errors:
            raise errors[0]


if __name__ == "__main__":
    model, path, steps, output, *seeds = sys.argv[1:]
    (tune if seeds else train)(model, path, int(steps), output, *map(int, seeds))
