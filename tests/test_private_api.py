"""These fail if a dependency changes the private API that ordray uses."""

import io

import deepspeed
import openpyxl
import pyarrow.fs
import torch
from transformers import AutoModelForCausalLM
from transformers.integrations.deepspeed import HfDeepSpeedConfig, is_deepspeed_zero3_enabled

from ordray import private_api


def test_transformers_tells_which_attention_a_model_has(tiny_model):
    for name in ("eager", "sdpa"):
        model = AutoModelForCausalLM.from_pretrained(tiny_model("llama"), attn_implementation=name)
        assert private_api.attention_of(model) == name


def test_openpyxl_gives_a_streamed_sheets_merged_ranges():
    book, file = openpyxl.Workbook(), io.BytesIO()
    book.active["A2"] = "merged"
    book.active.merge_cells("A2:A3")
    book.save(file)
    [merged] = private_api.merged_ranges(openpyxl.load_workbook(file, read_only=True).active)
    assert (merged.min_col, merged.min_row, merged.max_row) == (1, 2, 3)


def test_deepspeed_builds_no_shared_memory_collective():
    from deepspeed.comm.torch import build_shm_op

    private_api.skip_shared_memory_collective(deepspeed)
    assert build_shm_op() is None


def test_dynamo_keeps_a_float_constant_and_compiles_more_than_8_variants():
    graphs = []

    def backend(graph, inputs):
        graphs.append(len(inputs))
        return graph

    scaled = torch.compile(lambda states, cap: states / cap, backend=backend, dynamic=True, fullgraph=True)
    with private_api.compiling_attention(torch):
        for cap in range(12):
            scaled(torch.ones(()), cap + 1.5)
    assert graphs == [1] * 12


def test_arrow_tells_the_endpoint_of_an_s3_file_system():
    filesystem = pyarrow.fs.S3FileSystem(region="us-east-1", anonymous=True, endpoint_override="127.0.0.1:9")
    assert private_api.options_of(filesystem)["endpoint_override"] == "127.0.0.1:9"


def test_dynamo_does_not_tie_a_length_to_a_width_that_it_happens_to_equal():
    graphs = []
    doubled = torch.compile(lambda states: 2 * states, backend=lambda graph, _: graphs.append(1) or graph, dynamic=True)
    with private_api.compiling_for_any_length(torch):
        for length in (8, 5):
            doubled(torch.ones(length, 8))
    assert len(graphs) == 1


def test_a_trainers_deepspeed_config_is_hidden_and_then_back():
    held = HfDeepSpeedConfig({"zero_optimization": {"stage": 3}})
    with private_api.without_deepspeed_config():
        assert not is_deepspeed_zero3_enabled()
    assert is_deepspeed_zero3_enabled()
    del held
    assert not is_deepspeed_zero3_enabled()
