from pathlib import Path

import ray
import yaml
from ray.autoscaler._private.util import prepare_config, validate_config

from ordray.config.loading import shipped_names
from ordray.planning.hardware import Hardware, Resources

PROJECT = Path(__file__).parents[2]


def test_cluster_yaml_is_valid_for_ray_and_its_nodes_for_ec2():
    import botocore.session
    from botocore.validate import validate_parameters

    config = yaml.safe_load((PROJECT / "cluster.yaml").read_text())
    validate_config(prepare_config(config))
    shape = botocore.session.get_session().get_service_model("ec2").operation_model("RunInstances").input_shape
    for name, kind in config["available_node_types"].items():
        validate_parameters(kind["node_config"] | {"MinCount": 1, "MaxCount": 1}, shape)
        assert kind["node_config"]["InstanceType"] in shape.members["InstanceType"].enum
        assert kind["resources"] == {"CPU": 0} if name == "head" else kind["min_workers"] == 0
    assert config["max_workers"] == sum(kind.get("max_workers", 0) for kind in config["available_node_types"].values())
    assert "0.0.0.0" not in str(config)
    (disk,) = config["available_node_types"]["one-gpu"]["node_config"]["BlockDeviceMappings"]
    assert 125 < disk["Ebs"]["Throughput"] <= disk["Ebs"]["Iops"] / 4  # gp3's default, and its limit


def test_the_ray_job_names_the_installed_ray_and_a_sweep_that_exists():
    spec = yaml.safe_load((PROJECT / "docs/rayjob.yaml").read_text())["spec"]
    assert spec["rayClusterSpec"]["rayVersion"] == ray.__version__
    assert spec["entrypoint"].split()[-1] in shipped_names() and spec["rayClusterSpec"]["authOptions"] == {
        "mode": "token"
    }


def test_a_pod_asks_for_the_disk_that_the_papers_oracle_needs_and_the_image_finds_gkes_driver():
    (group,) = yaml.safe_load((PROJECT / "docs/rayjob.yaml").read_text())["spec"]["rayClusterSpec"]["workerGroupSpecs"]
    disk = group["template"]["spec"]["containers"][0]["resources"]["limits"]["ephemeral-storage"]
    assert int(disk.removesuffix("Gi")) > 2 * 54
    assert "ENV LD_LIBRARY_PATH=/usr/local/nvidia/lib64" in (PROJECT / "Dockerfile").read_text()


def test_capacity_counts_whole_processes_on_each_node():
    hardware = Hardware({Resources(0): 1, Resources(8, 1): 3, Resources(48, 4): 2})
    assert [
        hardware.holds(each)
        for each in (Resources(1, 1), Resources(1, 2), Resources(1, 0.5), Resources(16), Resources(1, 8))
    ] == [
        11,
        4,
        22,
        6,
        0,
    ]
    assert hardware.resources_for(4, gpus=0) == Resources(24) and hardware.resources_for(4, gpus=1) == Resources(8, 1)
