"""Plans for the paper's models, from configs of their published shapes."""

import shlex
from pathlib import Path

import pytest
import transformers as tf
import yaml
from ray.autoscaler.v2.instance_manager.config import AutoscalingConfig
from ray.autoscaler.v2.scheduler import ResourceDemandScheduler, SchedulingRequest
from ray.autoscaler.v2.utils import ResourceRequestUtil
from ray.core.generated.autoscaler_pb2 import GangResourceRequest

import ordray
from ordray.cli import main
from ordray.cluster.runtime.local import local_cluster
from ordray.cluster.runtime.resources import cluster_hardware
from ordray.config.loading import shipped_names
from ordray.config.schema import Cluster
from ordray.errors import UserError
from ordray.outputs.folder import with_folders
from ordray.planning.hardware import Hardware, Resources
from ordray.planning.nodes import GpuNodes
from ordray.runs.inputs import Inputs

CLUSTER = {"cluster.file": Path(__file__).parents[2] / "cluster.yaml"}
SHAPES = {
    "llama-1b": (tf.LlamaConfig, 2048, 8192, 16, 32, 8, 64, 128_256, True),
    "gemma-2b": (tf.Gemma2Config, 2304, 9216, 26, 8, 4, 256, 256_000, True),
    "llama-8b": (tf.LlamaConfig, 4096, 14_336, 32, 32, 8, 128, 128_256, False),
    "gemma-27b": (tf.Gemma2Config, 4608, 36_864, 46, 32, 16, 128, 256_000, True),
}
KEYS = "hidden_size intermediate_size num_hidden_layers num_attention_heads num_key_value_heads head_dim vocab_size"


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    folder = tmp_path_factory.mktemp("configs")
    for name, (kind, *sizes, tied) in SHAPES.items():
        kind(**dict(zip(KEYS.split(), sizes, strict=True)), tie_word_embeddings=tied).save_pretrained(folder / name)
    return {name: str(folder / name) for name in SHAPES}


@pytest.mark.parametrize(("model", "workers"), [("llama-1b", 1), ("gemma-2b", 3)])
def test_the_papers_sweeps_take_the_fewest_gpus_and_the_oracle_two(models, model, workers):
    settings = CLUSTER | {"model.name": models[model], "oracle.model": models["gemma-27b"]}
    plan = ordray.sweep("table1_llama", settings, dry_run=True)
    assert (plan["workers"], plan["gpus_a_scoring_actor"], plan["fits"]) == (workers, 2, True)
    assert plan["gpu_memory_gb"]["scoring"] == pytest.approx(2 * 27.2, rel=0.05)
    assert any("80,000 pairs of 1,000 tokens are assumed" in line for line in plan["assumptions"])


def planned_and_run(models, model, nodes, settings):
    """What a dry run gives, and what a real run on the same nodes settles on or refuses with."""
    settings = settings | {"data.path": "example", "model.name": models[model], "cluster.can_add": [nodes]}
    config = with_folders(ordray.load_config(settings), "train")
    try:
        run = Hardware.of([], {}, config.cluster).sizing(Inputs(config, None, {}, runs=(config,)))
    except UserError as error:
        run = str(error)
    return ordray.train(settings, dry_run=True), run


@pytest.mark.parametrize("gpus", [3, 7])
def test_auto_takes_the_fewest_workers_though_they_are_no_power_of_two(models, gpus):
    nodes, settings = {"cpus": 32, "gpus": gpus, "count": 1, "gpu_memory_gb": 80}, {"train.gradient_checkpointing": 1}
    plan, run = planned_and_run(models, "llama-8b", nodes, settings | {"train.workers": "auto"})
    assert plan["fits"] and plan["workers"] == run["train.workers"] == 3
    assert not planned_and_run(models, "llama-8b", nodes, settings | {"train.workers": 2})[0]["fits"]


@pytest.mark.parametrize(("nodes", "workers"), [({"gpus": 4, "gpu_memory_gb": 80}, 64), ({"gpus": 4}, 5), ({}, 33)])
def test_a_dry_run_refuses_too_many_workers_as_a_real_run_does(models, nodes, workers):
    plan, run = planned_and_run(models, "llama-1b", nodes | {"cpus": 32, "count": 1}, {"train.workers": workers})
    assert plan["fits"] is False and plan["faults"] == [run] and "Lower train.workers" in run


def test_a_dry_run_refuses_a_scorer_that_no_node_holds_but_not_nodes_of_unstated_size(models, tmp_path):
    settings = {"data.path": "example", "model.name": models["llama-1b"], "oracle.model": models["llama-1b"]}
    assert "Lower oracle.gpus" in ordray.train(settings | CLUSTER | {"oracle.gpus": 16}, dry_run=True)["faults"][0]
    (tmp_path / "bare.yaml").write_text("available_node_types: {gpu: {node_config: {InstanceType: p5.48xlarge}}}")
    assert ordray.train(settings | {"cluster.file": tmp_path / "bare.yaml"}, dry_run=True)["fits"] is None
    node = "{resources: {GPU: 8}, max_workers: 1, node_config: {InstanceType: p5.48xlarge}}"
    (tmp_path / "gpus.yaml").write_text(f"available_node_types: {{gpu: {node}}}")
    plan = ordray.train(settings | {"cluster.file": tmp_path / "gpus.yaml", "train.workers": 64}, dry_run=True)
    assert plan["fits"] is None and any("does not state its CPU" in line for line in plan["assumptions"])


def test_a_served_policy_needs_room_for_its_reference_too(models):
    hardware, names = Hardware({Resources(8, 4): 1}, [GpuNodes(4, 1, 80)]), [models["gemma-27b"]] * 2
    config = with_folders(ordray.load_config(), "serve")
    assert [hardware.sizing_to_score(config, names, together)["oracle.gpus"] for together in (False, True)] == [1, 2]


def launched(demands):
    """The nodes that Ray's own scheduler adds to an empty cluster for these resources."""
    config = AutoscalingConfig(yaml.safe_load(CLUSTER["cluster.file"].read_text()), skip_content_hash=True)
    gang = GangResourceRequest(requests=list(map(ResourceRequestUtil.make, demands)))
    reply = ResourceDemandScheduler().schedule(
        SchedulingRequest(
            True, config.get_node_type_configs(), config.get_max_num_nodes(), gang_resource_requests=[gang]
        )
    )
    assert not reply.infeasible_gang_resource_requests
    return {each.instance_type: each.count for each in reply.to_launch if each.instance_type != "head"}


@pytest.mark.parametrize("name", [name for name in shipped_names() if name.startswith("table") and "small" not in name])
def test_rays_scheduler_finds_nodes_for_each_of_the_papers_sweeps_and_the_manual_has_its_plan(models, name):
    model = "gemma-2b" if "gemma" in ordray.load_config(name).model.name else "llama-1b"
    plan = ordray.sweep(
        name, CLUSTER | {"model.name": models[model], "oracle.model": models["gemma-27b"]}, dry_run=True
    )
    config = yaml.safe_load(CLUSTER["cluster.file"].read_text())
    del config["available_node_types"]["head"]
    hardware = Hardware.of([], config, Cluster())
    scorer, worker = (
        hardware.resources_for(1, plan["gpus_a_scoring_actor"], 4),
        hardware.resources_for(plan["workers"], 1),
    )
    assert set(launched([{"CPU": 1}] * 10)) == {"cpus"}
    assert launched([{"CPU": scorer.cpus, "GPU": scorer.gpus}]) == {"four-gpus": 1}
    trial = launched([{"CPU": 0.9 * worker.cpus, "GPU": 1}] * plan["workers"])
    assert trial == {"four-gpus" if model == "gemma-2b" else "one-gpu": 1}
    figures = plan["size"], plan["workers"], plan["gpu_memory_gb"]["training"], plan["gpu_hours"], plan["storage_gb"]
    row = f"| `{name}` | {' | '.join(f'{figure:,.0f}' for figure in figures)} |"
    assert row in (CLUSTER["cluster.file"].parent / "docs/cluster.md").read_text(), row


def test_gpu_hours_are_six_flops_a_weight_and_token(models):
    settings = {"data.path": "missing.jsonl", "model.name": models["llama-1b"], "train.epochs": 10}
    flops = 6 * (1.236e9 - 128_256 * 2048) * 10 * 64_000 * 1000
    assert ordray.train(settings, dry_run=True)["gpu_hours"] == pytest.approx(flops / (0.35 * 362e12) / 3600, rel=0.02)


@pytest.mark.parametrize("model", ["gemma-2b", "gemma-27b"])
def test_what_does_not_fit_names_settings_that_do(models, model, capsys):
    settings = CLUSTER | {"data.path": "example", "model.name": models[model], "data.max_length": 2048}
    plan = ordray.train(settings, dry_run=True)
    advice = shlex.split(plan["faults"][0].partition("This would fit: ")[2])
    assert plan["fits"] is False and ordray.train(settings, advice, dry_run=True)["fits"]
    assert main(["train", "--dry-run", *(f"{key}={value}" for key, value in settings.items())]) == 0
    assert "It does not fit." in capsys.readouterr().out


@pytest.mark.parametrize("gigabytes", [47.6, None])
def test_a_real_run_is_refused_only_if_the_gpus_memory_is_known(models, gigabytes):
    config = with_folders(ordray.load_config({"model.name": models["gemma-27b"]}), "train")
    hardware, inputs = (
        Hardware({Resources(48, 4): 4}, [GpuNodes(4, 4, gigabytes)]),
        Inputs(config, None, {}, runs=(config,)),
    )
    if gigabytes is None:
        assert hardware.sizing(inputs) == {}
    else:
        with pytest.raises(UserError, match="This would fit"):
            hardware.sizing(inputs)


def test_a_model_whose_config_cannot_be_had_gets_no_figures(tmp_path):
    plan = ordray.train(CLUSTER | {"data.path": "example", "model.name": str(tmp_path)}, dry_run=True)
    assert (plan["fits"], plan["gpu_hours"], plan["gpu_memory_gb"]["training"]) == (None, None, None)


@pytest.mark.parametrize(("gpu", "precision"), [("T4", "fp32"), ("V100", "fp32"), ("L4", "bf16"), ("A100", "bf16")])
def test_auto_is_fp32_on_gpus_that_only_emulate_bf16(gpu, precision):
    hardware = Hardware.of([{"CPU": 8, "GPU": 1, f"accelerator_type:{gpu}": 1}], {}, Cluster())
    assert hardware.precision(with_folders(ordray.load_config(), "train")) == precision
    assert hardware.precision(with_folders(ordray.load_config({"train.precision": "bf16"}), "train")) == "bf16"


@pytest.mark.cluster
def test_a_private_cluster_is_planned_for_the_memory_that_its_gpus_have(models, monkeypatch):
    monkeypatch.setenv("RAY_OVERRIDE_RESOURCES", '{"GPU": 2}')
    monkeypatch.setattr("ordray.cluster.runtime.local.gpus_of_this_machine", lambda: [GpuNodes(2, 1, 24.0)])
    config = with_folders(ordray.load_config({"model.name": models["llama-1b"]}), "train")
    with local_cluster(dashboard=False), pytest.raises(UserError, match=r"which have 21\.6 GB available"):
        cluster_hardware(config.cluster).sizing(Inputs(config, None, {}, runs=(config,)))
