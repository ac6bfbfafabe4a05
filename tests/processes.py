"""Commands in processes of their own, and everything that they start."""

import contextlib
import json
import os
import signal
import subprocess
import sys
import time
import uuid
from pathlib import Path

import psutil

MARK = "ORDRAY_TEST_MARK"


def environment(**more):
    return os.environ | {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"} | more


def until(condition, what, seconds=600, every=0.2):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, f"{what} did not happen in {seconds} s"
        time.sleep(every)
    return result


def _hear_ctrl_c():
    """As in a terminal. A test run that was started in the background ignores it, and would pass that on."""
    signal.signal(signal.SIGINT, signal.SIG_DFL)


class Command:
    """Its descendants are known by a variable that they inherit, even once they are orphans.

    Ray's agents write their title over their variables, so they are known by their parent.
    """

    def __init__(self, words, folder, env=None, cwd=None):
        self.mark, self.known = uuid.uuid4().hex, set()
        self.out, self.err = folder / f"{self.mark}.out", folder / f"{self.mark}.err"
        with self.out.open("w") as out, self.err.open("w") as err:
            env = (env or environment()) | {MARK: self.mark}
            self.process = subprocess.Popen(
                words,
                stdout=out,
                stderr=err,
                env=env,
                cwd=cwd,
                start_new_session=True,
                preexec_fn=_hear_ctrl_c,
                stdin=subprocess.DEVNULL,
            )

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.kill()
        print(self.log())

    def log(self):
        return self.out.read_text() + self.err.read_text()

    def family(self, named=""):
        found = []
        for process in psutil.process_iter():
            with contextlib.suppress(psutil.Error):
                if self.known & {process, process.parent()} or process.environ().get(MARK) == self.mark:
                    self.known.add(process)
                    if process.status() != psutil.STATUS_ZOMBIE and named in " ".join(process.cmdline()):
                        found.append(process)
        return found

    def has_ended(self):
        return self.process.poll() is not None

    def until(self, condition, what, **options):
        """Fails at once if the command ends first."""

        def checked():
            result = condition()
            assert result or not self.has_ended(), f"it ended before {what}"
            return result

        return until(checked, what, **options)

    def wait(self, seconds=900):
        return self.process.wait(seconds)

    def leaves_nothing(self, seconds=5):
        return until(lambda: not self.family(), "the end of every process", seconds)

    def kill(self):
        while family := self.family():  # one may start another, or write a file, before it has ended
            for process in family:
                with contextlib.suppress(psutil.NoSuchProcess):
                    process.kill()
            time.sleep(0.05)
        self.process.wait()


def results(folder):
    """A finished run's held-out metrics."""
    metrics = json.loads((folder / "metrics.json").read_text())
    return {(split, name): value for split in ("validation", "test") for name, value in metrics[split].items()}


def ordray(command, settings, folder, env=None):
    return Command(["ordray", command, *(f"{key}={value}" for key, value in settings.items())], folder, env)
