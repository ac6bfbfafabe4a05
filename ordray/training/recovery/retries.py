"""Starting a run again after it lost a worker, or ran out of memory where it could not recover in place."""

import dataclasses
from collections.abc import Callable

from ordray.config import override
from ordray.errors import RunError, TransientError
from ordray.training.job import Job, Outcome
from ordray.training.progress import Report
from ordray.training.recovery import checkpoint_files


class WorkerFailures:
    """A count of worker failures since the last new checkpoint.

    A run on spot nodes thus finishes as long as it makes progress, however many workers it loses.
    """

    def __init__(self, checkpoints: str, retries: int) -> None:
        self._checkpoints = checkpoints
        self._retries = retries
        self._newest: list[str] = []
        self._failures = 0

    def record_and_may_retry(self) -> bool:
        """Count one more failure, and return whether the run may be tried again."""
        newest = checkpoint_files.finished(self._checkpoints)[:1]
        if newest > self._newest:
            self._newest = newest
            self._failures = 0
        self._failures += 1
        return self._failures <= self._retries


class NeedsSmallerBudget(RunError):
    """The error of a rank that ran out of memory where the others wait for it in a collective, so all must restart."""

    def __init__(self, budget: int) -> None:
        super().__init__(budget)
        self.budget = budget


def train_with_retries(attempt: Callable[[Job], Outcome], job: Job, report: Report, retries: int = 0) -> Outcome:
    """Call `attempt` again after a lost worker, or with a smaller token budget; it resumes from the last checkpoint.

    Ray Train's own retries would also repeat a failure that can only recur, such as a loss that is not finite.
    """
    failures = WorkerFailures(job.checkpoints, retries)
    while True:
        try:
            return attempt(job)
        except NeedsSmallerBudget as error:
            report(f"Out of memory; going back to the last checkpoint with a budget of {error.budget:,} tokens")
            job = dataclasses.replace(job, config=override(job.config, {"train.token_budget": error.budget}))
        except TransientError as error:
            if not failures.record_and_may_retry():
                raise
            report(f"{error} Starting the workers again")


def out_of_memory() -> RunError:
    """Return the error for a run that does not fit the GPU at any token budget."""
    return RunError(
        "The GPU runs out of memory even on the smallest micro-batches. Set train.gradient_checkpointing=true, "
        "train.zero_stage=3 or train.offload, and the run resumes; or lower data.max_length."
    )
