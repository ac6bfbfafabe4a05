import os
import pty
import subprocess
import sys

PROGRAM = """
import time
from ordray import logs
from ordray.reporting.stderr import showing_log

logs._SECONDS_A_LINE = 0.25
with showing_log(), logs.Meter("Steps", 1000) as steps:
    for step in range(5):
        steps.update(step, "[loss]")
        time.sleep(0.1)
"""


def test_a_terminal_gets_a_bar_and_a_file_plain_lines_with_the_time_left():
    plain = subprocess.run([sys.executable, "-c", PROGRAM], capture_output=True, text=True, check=True).stderr
    assert "Steps: " in plain and " of 1,000; [loss], 0:0" in plain and "\x1b" not in plain
    screen, terminal = pty.openpty()
    subprocess.run(
        [sys.executable, "-c", PROGRAM],
        stderr=terminal,
        env={"TERM": "xterm", "LANG": "C.UTF-8", "PYTHONPATH": os.pathsep.join(sys.path)},
        check=True,
    )
    shown = os.read(screen, 1 << 16).decode()
    assert "━" in shown and "/1000" in shown and " left" in shown and "of 1,000" not in shown
