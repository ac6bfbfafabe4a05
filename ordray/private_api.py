"""Every use of a dependency's private API, each with a test. Ray's are in `cluster.runtime.private_api`."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Any


def attention_of(model: Any) -> str:
    """Return the attention implementation that transformers chose for a model; there is no public getter."""
    return model.config._attn_implementation


def compiling_attention(torch: Any) -> AbstractContextManager[None]:
    """Return a context with the Dynamo settings that FlexAttention needs with dynamic shapes.

    A soft cap compiles only as a constant. Each grad mode, device and head shape is compiled separately, and by default
    only 8 compilations are allowed.
    """
    return torch._dynamo.config.patch(specialize_float=True, recompile_limit=256)


@contextmanager
def compiling_for_any_length(torch: Any) -> Iterator[None]:
    """Keep Dynamo from tying two sizes that happen to be equal, and allow a compilation for each kind of module."""
    shapes = torch.fx.experimental._config
    with torch._dynamo.config.patch(specialize_float=True, recompile_limit=256), shapes.patch(use_duck_shape=False):
        yield


def merged_ranges(sheet: Any) -> list[Any]:
    """Return the merged ranges of a read-only worksheet, which openpyxl parses but does not pass on.

    Its public way loads the whole workbook, and makes an object for every cell that a range covers.
    """
    from openpyxl.worksheet._reader import WorkSheetParser

    with sheet._get_source() as xml:
        parser = WorkSheetParser(xml, shared_strings=[])
        parser.parse_row = lambda row: None  # the ranges come after the rows, whose cells are not needed
        for _ in parser.parse():
            pass
    if not parser.merged_cells:
        return []
    return list(parser.merged_cells.mergeCell)


def skip_shared_memory_collective(deepspeed: Any) -> None:
    """Keep DeepSpeed's first engine on a CPU from compiling a shared-memory collective that training does not need.

    The build takes a minute and needs a compiler, and a killed build leaves a lock on which the next run hangs.
    """
    deepspeed.ops.__compatible_ops__["deepspeed_shm_comm"] = False


@contextmanager
def without_deepspeed_config() -> Iterator[None]:
    """Hide the global DeepSpeed config of a transformers Trainer, under which every model would load as shards.

    transformers can set and unset it, but has no getter with which to put it back.
    """
    from transformers.integrations import deepspeed

    held = deepspeed._hf_deepspeed_config_weak_ref
    deepspeed.unset_hf_deepspeed_config()
    try:
        yield
    finally:
        deepspeed._hf_deepspeed_config_weak_ref = held


def options_of(filesystem: Any) -> dict[str, Any]:
    """Return the constructor arguments of an Arrow S3 file system, such as its endpoint, which only pickle sees."""
    return dict(filesystem.__reduce__()[1][0])
