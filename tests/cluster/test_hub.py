import subprocess
import sys

from processes import environment
from stores import Hub, serving

PROGRAM = """
import sys, ordray
from ordray import storage
from ordray.models.files.lookup import find_model
from ordray.outputs.folder import File, with_folders
from ordray.runs.inputs import training_inputs
from ordray.runs.claiming import writing_output
from huggingface_hub.utils import _http

_http.time.sleep = lambda seconds: None

def revision(output):
    settings = {"data.path": "example", "model.name": "owner/model", "output": output}
    config = with_folders(ordray.load_config(settings), "train")
    inputs = training_inputs(config, [config])
    with writing_output(inputs, "train") as folder:
        storage.write_json(folder / File.METRICS, {})
    return int(inputs.models["owner/model"].revision, 16)

print(revision("old"), flush=True)
input()
print(revision("old"), revision("new"), int(find_model(f"owner/model@{1:040x}", "model.name").revision, 16))
"""
OUTAGE = """
import pytest
from huggingface_hub.utils import _http
from ordray.errors import TransientError
from ordray.models.files.lookup import base_of, find_model

_http.time.sleep = lambda seconds: None
with pytest.raises(TransientError, match="The hub keeps failing for owner/model"):
    find_model("owner/model", "model.name")
with pytest.raises(TransientError):
    base_of("owner/model")
"""


def pointing_at(url, tmp_path):
    return environment(HF_ENDPOINT=url, HF_HOME=str(tmp_path / "hub"), HF_HUB_OFFLINE="0", HF_HUB_DISABLE_TELEMETRY="1")


def test_an_outage_that_outlasts_the_clients_retries_is_not_taken_for_a_missing_file(tiny_model, tmp_path):
    hub = Hub(tiny_model("llama"))
    hub.failures = 1000
    with serving(hub.handler) as url:
        subprocess.run([sys.executable, "-c", OUTAGE], env=pointing_at(url, tmp_path), check=True, timeout=120)


def test_a_failing_hub_is_waited_for_and_a_new_commit_does_not_move_a_resume(tiny_model, tmp_path):
    hub = Hub(tiny_model("llama"))
    hub.failures = 5
    with serving(hub.handler) as url:
        env = pointing_at(url, tmp_path)
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        with subprocess.Popen([sys.executable, "-c", PROGRAM], cwd=tmp_path, env=env, **pipes) as process:
            assert process.stdout.readline() == "1\n" and hub.failures == 0
            hub.commits = Hub(tiny_model("llama"), tiny_model("llama", seed=1)).commits
            assert process.communicate("\n", timeout=120)[0] == "1 2 1\n"
