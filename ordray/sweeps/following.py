"""Keeping the log and the folder of a running sweep up to date, at a small cost however short the trials are."""

import contextlib
import time
from collections.abc import Callable, Iterator

from ordray.errors import RunError, UserError
from ordray.logs import Meter, log
from ordray.reporting.page import write_report
from ordray.reporting.words.standing import leaders_text
from ordray.sweeps.ledger import Ledger
from ordray.sweeps.plan import Plan
from ordray.sweeps.standing import write_standing
from ordray.training.recovery import stopping

_SHARE_OF_TIME = 0.02
"""The most that each of the two kinds of writing takes of a sweep's time: the tables, and the page."""
_SECONDS_A_LINE = 15
_SECONDS_TO_START = 60
"""Workers may take this long to start, so a first wave of trials that is shorter says nothing of the pace."""


class Chore:
    """Work that is repeated when its result is out of date, but that rests for long enough to cost little."""

    def __init__(self, work: Callable[[], object], least_rest: float = 0) -> None:
        self._work = work
        self._least_rest = least_rest
        self._rested_at = 0.0
        self.is_needed = False

    def do_if_rested(self) -> None:
        began = time.monotonic()
        if not self.is_needed or began < self._rested_at:
            return
        self.do_now()
        ended = time.monotonic()
        self._rested_at = max(began + (ended - began) / _SHARE_OF_TIME, ended + self._least_rest)

    def do_now(self) -> None:
        """Do the work if it is needed, with no rest before or after. A file that cannot be written stops no sweep."""
        if not self.is_needed:
            return
        self.is_needed = False
        try:
            self._work()
        except (RunError, UserError, OSError) as error:
            log.warning("The sweep goes on, and its report is brought up to date later. %s", error)


def seconds_a_trial(began: float, ends: list[float], concurrency: int) -> float:
    """Return a sweep's pace, from the times at which its first trial began and its trials have ended.

    Trials end in waves of `concurrency`, so whole waves are timed. The first counts only until there is another, as
    it includes the workers' start.
    """
    later_waves = (len(ends) - 1) // concurrency
    if later_waves == 0:
        return (ends[-1] - began) / concurrency
    trials = later_waves * concurrency
    return (ends[-1] - ends[-1 - trials]) / trials


class Follower:
    """Shows how a sweep stands: in the log, in summary.json, trials.csv and optuna.log, and in report.html."""

    def __init__(self, plan: Plan, ledger: Ledger, concurrency: int, meter: Meter) -> None:
        from ordray.sweeps.journal import Journal  # imports Optuna, which takes a second

        self._plan = plan
        self._ledger = ledger
        self._meter = meter
        self._concurrency = concurrency
        self._began: float | None = None
        self._ends: list[float] = []
        self._seconds_left: float | None = None
        self._leaders = ""
        self.journal = Journal(plan, ledger)
        self._tables = Chore(self._write_tables)
        self._line = Chore(lambda: log.info("%s", self._leaders), least_rest=_SECONDS_A_LINE)
        self._page = Chore(lambda: write_report(ledger.output.path))

    def begin(self) -> None:
        """Mark the sweep as unfinished, before its first trial starts."""
        self._tables.is_needed = True
        self.catch_up()

    def trial_started(self) -> None:
        if self._began is None:
            self._began = time.monotonic()

    def trial_ended(self) -> None:
        """Note a trial's end, once the ledger has it."""
        self._ends.append(time.monotonic())
        ended = self._ledger.ended_count
        if self._began is not None:  # a trial can fail before any has started
            is_first_wave = len(self._ends) <= self._concurrency
            is_mostly_start = is_first_wave and self._ends[-1] - self._began < _SECONDS_TO_START
            if not is_mostly_start:
                pace = seconds_a_trial(self._began, self._ends, self._concurrency)
                self._seconds_left = pace * (self._plan.size - ended)
        self._meter.update(ended, seconds_left=self._seconds_left)
        self._tables.is_needed = True

    def refresh(self) -> None:
        """Show the news, as far as the time spent so far allows. Call it often."""
        for chore in (self._tables, self._line, self._page):
            chore.do_if_rested()

    def catch_up(self) -> None:
        """Show all the news at once."""
        for chore in (self._tables, self._line, self._page):
            chore.do_now()

    def _write_tables(self) -> None:
        standing = write_standing(self._plan, self._ledger, self._seconds_left)
        self.journal.write()
        self._leaders = leaders_text(standing)
        self._line.is_needed = self._ledger.ended_count > 0
        self._page.is_needed = True


@contextlib.contextmanager
def following(plan: Plan, ledger: Ledger, concurrency: int) -> Iterator[Follower]:
    """Yield a follower for the block that runs the trials. However that ends, the folder then shows all of them."""
    with Meter("Trials done", plan.size) as meter:
        follower = Follower(plan, ledger, concurrency, meter)
        try:
            yield follower
        finally:
            if stopping.may_write():
                follower.catch_up()
    follower.journal.write()  # also if no trial had to run
