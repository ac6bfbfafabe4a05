"""Inductor's CUDA lowering of FlexAttention, on CPU tensors. It stops where Triton would build the kernel.

Only private parts of torch allow that, so this file is the one to mend when they change.
"""

import contextlib
import copy
import functools
import importlib
import itertools
from unittest.mock import patch

import torch
import torch._inductor.lowering
from functorch.compile import make_boxed_func, min_cut_rematerialization_partition
from torch._dynamo.backends.common import aot_autograd
from torch._inductor.choices import InductorChoices
from torch._inductor.compile_fx import compile_fx_inner
from torch._inductor.decomposition import select_decomp_table
from torch._inductor.select_algorithm import TritonTemplate
from torch._inductor.template_heuristics.triton import CUDAConfigHeuristic
from torch._subclasses import FakeTensorMode
from torch.nn.attention import flex_attention

from ordray.models.packing import kernels

INDUCTOR = importlib.import_module("torch._inductor.kernel.flex.flex_attention")


class Lowered(Exception):
    pass


def _zeros_like_its_outputs(graph, *inputs):
    """Unfused, a soft cap's backward pass would take minutes."""
    with FakeTensorMode() as mode:
        outputs = graph(*(mode.from_tensor(each) if torch.is_tensor(each) else each for each in inputs))
    return [
        torch.empty_strided(each.shape, each.stride(), dtype=each.dtype).zero_() if torch.is_tensor(each) else each
        for each in outputs
    ]


@contextlib.contextmanager
def lowering_for(capability):
    """Within it ordray's flex kernel is lowered as for such a GPU. Gives each template's name and settings."""
    templates = []

    def past_the_cpu_branch(query, *rest):
        devices = itertools.chain([torch.device("cuda")], itertools.repeat(torch.device("cpu")))
        with patch.object(query, "get_device", lambda: next(devices)):
            return INDUCTOR.flex_attention.__wrapped__(query, *rest)

    def offer(template, choices, **settings):
        templates.append((template.name, settings))
        raise Lowered

    def lower(graph, inputs):
        before = len(templates)
        try:
            compile_fx_inner(copy.deepcopy(graph), inputs)
        except Exception:
            if len(templates) == before:
                raise
        return make_boxed_func(functools.partial(_zeros_like_its_outputs, graph))

    backend = aot_autograd(
        fw_compiler=lower,
        bw_compiler=lower,
        decompositions=select_decomp_table(),
        partition_fn=min_cut_rematerialization_partition,
    )
    compile_for_real = torch.compile
    torch.compiler.reset()
    kernels.compiled_flex.cache_clear()
    with (
        patch.object(
            torch, "compile", lambda function, **options: compile_for_real(function, **options, backend=backend)
        ),
        patch.object(torch.cuda, "get_device_capability", lambda *_: capability),
        patch.object(flex_attention, "_validate_device", lambda *_: None),
        patch.object(INDUCTOR, "lower_cpu", past_the_cpu_branch),
        patch.object(InductorChoices, "get_config_heuristics", lambda *_, **__: CUDAConfigHeuristic()),
        patch.object(TritonTemplate, "maybe_append_choice", offer),
        torch._inductor.config.patch(fx_graph_cache=False),
        torch._functorch.config.patch(enable_autograd_cache=False),
    ):
        try:
            yield templates
        finally:
            kernels.compiled_flex.cache_clear()
            torch.compiler.reset()
