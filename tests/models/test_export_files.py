"""What an export holds for other libraries, and what is refused before training because it could not be exported."""

import json
import shutil
from types import SimpleNamespace

import architectures
import pytest
import tiny
import torch
import transformers as tf
from safetensors.torch import load_file, save_file

import ordray
from ordray.config import load_config
from ordray.config.training import Model
from ordray.errors import UserError
from ordray.models.files.export.model import write_model
from ordray.models.files.export.portable import make_portable
from ordray.models.files.export.readiness import require_exportable
from ordray.models.files.lookup import find_model
from ordray.models.files.weights import load_trainable

ROWS = tiny.rows(20)
QUICK = {"train.max_steps": 2, "train.evaluations": 0, "train.lr": 1e-2}


def export_untrained(base, folder, **model):
    config = load_config({"model": model, "train.precision": "fp32"})
    source = find_model(str(base), "model.name")
    write_model(folder, source, source if config.model.kind == "dpo" else None, config, {})


@pytest.mark.parametrize("name", architectures.ARCHITECTURES)
def test_the_keys_for_version_4_change_nothing_in_version_5(name, tmp_path):
    kind, sizes = architectures.ARCHITECTURES[name]
    tf.AutoConfig.for_model(kind, **sizes).save_pretrained(tmp_path)
    before = tf.AutoConfig.from_pretrained(tmp_path).to_dict()
    make_portable(tmp_path)
    after = tf.AutoConfig.from_pretrained(tmp_path).to_dict()
    assert {key: after[key] for key in before} == before


def test_a_multimodal_export_keeps_its_processors_files(tmp_path):
    words = tiny.tokenizer("llama")
    text = architectures.SIZES | {"vocab_size": len(words)}
    config = tf.Gemma3Config(text_config=text, vision_config=tiny.SIZES | {"image_size": 32}, mm_tokens_per_image=4)
    tf.AutoModelForImageTextToText.from_config(config).save_pretrained(tmp_path / "base")
    words.save_pretrained(tmp_path / "base")
    (tmp_path / "base/preprocessor_config.json").write_text('{"image_processor_type": "Gemma3ImageProcessor"}')
    export_untrained(tmp_path / "base", tmp_path / "model")
    copied = json.loads((tmp_path / "model/preprocessor_config.json").read_text())
    assert copied == {"image_processor_type": "Gemma3ImageProcessor"}
    assert json.loads((tmp_path / "model/config.json").read_text())["text_config"]["rope_theta"] == 1e6


def test_generation_settings_that_transformers_will_not_save_do_not_cost_a_policy(tiny_model, tmp_path):
    base = shutil.copytree(tiny_model("llama"), tmp_path / "base")
    (base / "generation_config.json").write_text('{"temperature": 0.6, "top_p": 0.9, "repetition_penalty": 1.1}')
    export_untrained(base, tmp_path / "model", kind="dpo")
    saved = tf.GenerationConfig.from_pretrained(tmp_path / "model")
    assert saved.repetition_penalty == 1.1 and not saved.do_sample


def test_a_head_on_a_family_with_no_classifier_is_refused_before_any_features_are_computed(tiny_model, tmp_path):
    settings = {"model.name": tiny_model("recurrent"), "model.tuning": "head", "cache": tmp_path / "cache"}
    with pytest.raises(UserError, match="is a lfm2, which transformers cannot build as AutoModelForSequenceClass"):
        ordray.train(settings | {"output": tmp_path / "run"}, data=ROWS)
    assert not (tmp_path / "cache/scores").exists()
    with pytest.raises(UserError, match="could not be exported"):
        ordray.sweep(settings | {"output": tmp_path / "sweep"}, data=ROWS)


def test_a_disk_that_cannot_hold_the_export_is_found_before_the_first_step(tiny_model, tmp_path, monkeypatch):
    monkeypatch.setattr(shutil, "disk_usage", lambda path: SimpleNamespace(free=10_000))
    monkeypatch.setattr("ordray.training.worker._run_loop", lambda *_: pytest.fail("it began to train"))
    with pytest.raises(UserError, match=r"Exporting the model will take .* set TMPDIR"):
        ordray.train({"model.name": tiny_model("llama"), "output": tmp_path}, data=ROWS)


@pytest.mark.parametrize("family", ["llama", "mixture", "gpt-oss"])
def test_a_lora_target_that_is_no_layer_is_named(tiny_model, family):
    config = load_config({"model": {"name": "m", "tuning": "lora", "lora_targets": ["q_proj", "v_prj"]}})
    with pytest.raises(UserError, match=r"has v_prj, which is no layer of .* Did you mean v_proj\?"):
        require_exportable([config], {"m": find_model(tiny_model(family), "model.name")})


@pytest.mark.parametrize(
    ("family", "targets"),
    [("gpt-oss", "all-linear"), ("gpt-oss", ["down_proj"]), ("mixture", "all-linear"), ("mixture", ["q_proj", "w2"])],
)
def test_lora_trains_the_experts(tiny_model, tmp_path, family, targets):
    settings = QUICK | {"model.name": tiny_model(family), "model.tuning": "lora", "model.lora_targets": targets}
    ordray.train(settings | {"output": tmp_path}, data=ROWS)
    before, after = (
        tf.AutoModel.from_pretrained(folder).layers[0].mlp.experts.down_proj
        for folder in (tiny_model(family), tmp_path / "model")
    )
    assert not torch.equal(before, after)


@pytest.fixture(scope="module")
def mxfp4(tmp_path_factory):
    """A tiny gpt-oss whose experts are packed as the published ones are. Each of their values is 0.5 or 1, over 8."""
    folder = tmp_path_factory.mktemp("mxfp4")
    config = tf.AutoConfig.from_pretrained(tiny.save(folder, "gpt-oss"), intermediate_size=32)
    tf.AutoModelForCausalLM.from_config(config).save_pretrained(folder)
    weights = load_file(folder / "model.safetensors")
    for name in [name for name in weights if name.endswith(("experts.gate_up_proj", "experts.down_proj"))]:
        experts, inputs, outputs = weights.pop(name).shape
        weights[f"{name}_blocks"] = torch.full((experts, outputs, inputs // 32, 16), 0x21, dtype=torch.uint8)
        weights[f"{name}_scales"] = torch.full((experts, outputs, inputs // 32), 127 - 3, dtype=torch.uint8)
    save_file(weights, folder / "model.safetensors")
    config.quantization_config = {"quant_method": "mxfp4", "modules_to_not_convert": ["lm_head"]}
    config.save_pretrained(folder)
    return str(folder)


def test_mxfp4_experts_are_unpacked_and_trained_even_where_transformers_would_keep_them_packed(
    mxfp4, tmp_path, monkeypatch
):
    monkeypatch.setattr("transformers.quantizers.quantizer_mxfp4.is_triton_available", lambda version: True)
    monkeypatch.setattr("transformers.quantizers.quantizer_mxfp4.is_kernels_available", lambda: True)
    model = load_trainable(find_model(mxfp4, "model.name"), Model(), "fp32", 0).model
    unpacked = model.model.layers[0].mlp.experts.down_proj
    assert unpacked.unique().tolist() == [0.5 / 8, 1 / 8]

    ordray.train(QUICK | {"model.name": mxfp4, "output": tmp_path}, data=ROWS)
    trained = tf.AutoModel.from_pretrained(tmp_path / "model").layers[0].mlp.experts.down_proj
    assert not torch.equal(trained, unpacked)
    assert "quantization_config" not in json.loads((tmp_path / "model/config.json").read_text())
