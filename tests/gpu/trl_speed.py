"""TRL's reward training at its best, timed in a process of its own."""

import gc
import importlib.util
import multiprocessing
import time
from concurrent.futures import ProcessPoolExecutor

import torch
from shapes import ON_GPU
from small_jobs import ROLES

NAMES = {"prompt": "prompt", "response_a": "chosen", "response_b": "rejected"}
HAS_LIGER = ON_GPU and importlib.util.find_spec("liger_kernel") is not None


def second_epoch_seconds(folder, pairs, output, pairs_a_step, micro_batch, liger):
    import datasets
    import transformers
    import trl

    ends = []

    class Clock(transformers.TrainerCallback):
        def on_epoch_end(self, *_, **__):
            if ON_GPU:
                torch.cuda.synchronize()
            ends.append(time.perf_counter())

    torch.set_float32_matmul_precision("high")
    torch.backends.cuda.enable_cudnn_sdp(False)
    settings = trl.RewardConfig(
        output,
        per_device_train_batch_size=micro_batch,
        gradient_accumulation_steps=pairs_a_step // micro_batch,
        train_sampling_strategy="sequential",
        num_train_epochs=2,
        max_length=None,
        optim="adamw_torch_fused",
        bf16=True,
        use_cpu=not ON_GPU,
        use_liger_kernel=liger,
        gradient_checkpointing=False,
        save_strategy="no",
        report_to=[],
        disable_tqdm=True,
    )
    chats = [{NAMES[part]: [{"role": role, "content": row[part]}] for part, role in ROLES.items()} for row in pairs]
    data = datasets.Dataset.from_list(chats)
    trainer = trl.RewardTrainer(folder, args=settings, train_dataset=data, callbacks=[Clock()])
    assert trainer.train().global_step == 2 * len(pairs) // pairs_a_step
    return ends[1] - ends[0]


def best_of_trl(folder, workloads, output, pairs_a_step):
    """For each workload, and without and with Liger: the fewest seconds, and the micro-batch that took them.

    A workload is its pairs, which TRL likes sorted by length, and the micro-batches to try.
    """
    best = {}
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as alone:
        for liger in (False, True) if HAS_LIGER else (False,):  # in this order, as Liger patches transformers for good
            for name, (pairs, micro_batches) in workloads.items():
                seconds = {}
                for size in micro_batches:
                    timing = alone.submit(second_epoch_seconds, folder, pairs, output, pairs_a_step, size, liger)
                    try:
                        seconds[size] = timing.result()
                    except torch.OutOfMemoryError:
                        break
                    finally:
                        alone.submit(free_memory).result()
                best[name, liger] = min((value, size) for size, value in seconds.items())
    return best


def free_memory():
    gc.collect()
    torch.cuda.empty_cache()
