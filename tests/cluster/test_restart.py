import dataclasses

import conditions
import pytest
import ray.cloudpickle
from small_jobs import make_job

from ordray.cluster.launchers import under_ray_train
from ordray.cluster.runtime.connect import connect
from ordray.data.tokens.shards import Sequences
from ordray.planning.hardware import Resources
from ordray.training.recovery.retries import train_with_retries

pytestmark = pytest.mark.slow
ROOM = 80  # a rank has some 95 tokens a step


def test_a_rank_that_runs_out_of_memory_in_a_collective_has_all_workers_started_again(tiny_model, tmp_path):
    class OnASmallDevice(Sequences):
        """Travels to the workers with the job."""

        def tokens(self, indices):
            if not hasattr(self, "held"):
                vars(self)["held"] = conditions.small_device(ROOM, "backward", rank=1)
                self.held.__enter__()
            return super().tokens(indices)

    ray.cloudpickle.register_pickle_by_value(conditions)
    job = make_job(tmp_path, tiny_model("llama"), {"train.workers": 2, "train.zero_stage": 3, "output": tmp_path})
    tight, told = dataclasses.replace(job, sequences=OnASmallDevice(**vars(job.sequences)), export_to=None), []
    with connect(job.config):
        attempt = under_ray_train(Resources(1), told.append, retries=0).attempt
        outcome = train_with_retries(lambda job: attempt(None, job), tight, told.append)
    assert any(str(line).startswith("Out of memory; going back") for line in told), told
    assert outcome.speed.token_budget <= ROOM and outcome.curve[-1].train_loss < outcome.curve[0].train_loss
