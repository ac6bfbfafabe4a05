from ordray import storage
from ordray.training.recovery.retries import WorkerFailures


def test_only_losses_without_a_new_checkpoint_between_them_add_up(tmp_path):
    attempts = WorkerFailures(str(tmp_path), retries=2)
    for step in range(1, 9):
        storage.write_json(f"{tmp_path}/step-{step:09d}/checkpoint.json", {})
        assert attempts.record_and_may_retry()
    assert [attempts.record_and_may_retry(), attempts.record_and_may_retry()] == [True, False]
