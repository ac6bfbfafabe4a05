import json
import shutil

import pytest
import tiny
import torch
import transformers as tf
from safetensors.torch import load_file, save_file

from ordray.config.training import Model
from ordray.errors import RunError, UserError
from ordray.models import inference, token_budget
from ordray.models.files.lookup import find_model
from ordray.models.files.source import ModelSource
from ordray.models.files.weights import load_frozen, load_trainable, weight_bytes


def lose_a_weight(folder):
    weights = load_file(folder / "model.safetensors")
    del weights["model.layers.1.mlp.up_proj.weight"]
    save_file(weights, folder / "model.safetensors")


def prefix_the_names(folder):
    """As a model saved from inside a wrapper has them."""
    weights = load_file(folder / "model.safetensors")
    save_file({f"module.{name}": weight for name, weight in weights.items()}, folder / "model.safetensors")


def widen_the_config(folder):
    config = json.loads((folder / "config.json").read_text())
    (folder / "config.json").write_text(json.dumps(config | {"intermediate_size": 64}))


@pytest.mark.parametrize("damage", [lose_a_weight, prefix_the_names, widen_the_config])
def test_a_backbone_with_weights_missing_or_of_another_shape_is_refused(tiny_model, tmp_path, damage):
    damage(folder := shutil.copytree(tiny_model("llama"), tmp_path / "model"))
    source = find_model(str(folder), "model.name")
    for settings in (Model(), Model(tuning="lora"), Model(kind="dpo")):
        with pytest.raises(UserError, match=r"has no weights of the right shape for \S+weight"):
            load_trainable(source, settings, "fp32", 0)
    for output in ("features", "logprob"):
        with pytest.raises(UserError, match="which would be random"):
            load_frozen(source, output, "fp32")


def test_a_model_whose_files_change_is_not_loaded_but_one_that_is_only_touched_is(tmp_path):
    source = find_model(tiny.save(tmp_path, "llama"), "model.name")
    (tmp_path / "model.safetensors").touch()
    (tmp_path / "notes.md").write_text("mine")
    load_frozen(source, "logprob", "fp32")
    tiny.save(tmp_path, "llama", seed=1)
    with pytest.raises(RunError, match="changed while ordray was using them"):
        load_frozen(source, "logprob", "fp32")


def test_only_a_head_may_be_new(tiny_model):
    def new(*model):
        return load_trainable(find_model(tiny_model(*model), "model.name"), Model(), "fp32", 0).new

    assert new("llama") == ["score.weight"] and new("llama", True) == []
    assert new("bert") == ["classifier.bias", "classifier.weight"]


def test_a_scoring_model_that_is_too_large_says_how_many_gpus_it_needs(tmp_path, monkeypatch):
    sizes = {"hidden_size": 4608, "intermediate_size": 36_864, "num_hidden_layers": 46, "head_dim": 128}
    tf.Gemma2Config(**sizes, num_attention_heads=32, num_key_value_heads=16).save_pretrained(tmp_path)
    source = ModelSource("gemma-2-27b", str(tmp_path), "", False, False, True, 8192, True)
    monkeypatch.setattr(token_budget, "free_bytes", lambda device, share=1: 23_000_000_000)
    monkeypatch.setattr("ordray.models.process.can_use_gpu", bool)
    monkeypatch.setattr("ordray.models.process.tune_process", lambda *_, **__: None)
    assert weight_bytes(source, "bf16") == pytest.approx(2 * 27.2e9, rel=0.002)
    with pytest.raises(UserError, match=r"54\.5 GB of weights, and does not fit oracle\.gpus=2 .* Set oracle\.gpus=3,"):
        inference.start_frozen(source, "score", "bf16", 1024, threads=1, gpus=2)


def test_a_scoring_model_does_not_spill_from_its_gpus_in_silence(tiny_model, tmp_path):
    class OneSmallDevice(ModelSource):
        def load(self, auto_class, **options):
            return super().load(auto_class, **options, max_memory={"cpu": "70KB"}, offload_folder=tmp_path)

    with pytest.raises(torch.OutOfMemoryError, match="found no room"):
        load_frozen(OneSmallDevice(**vars(find_model(tiny_model("llama", True), "model"))), "score", "fp32", "auto")
