import contextlib
import logging
import os
import pty
import re
import subprocess
import sys
import types

import pytest

from forumsum.progress import progress

SCRIPT = """
import logging
from forumsum.progress import progress

logging.getLogger("forumsum").setLevel(logging.INFO)
with progress("Training", 10, 3) as advance:
    advance(1, "loss 1.5")
    with progress("Validating", 2):
        print("[bold]" + "word " * 30 + "end")
"""


@pytest.mark.slow
def test_terminal_bars_stack_below_output():
    controller_fd, terminal_fd = pty.openpty()
    environment = os.environ | {"TERM": "xterm", "COLUMNS": "80", "PYTHONIOENCODING": "utf-8"}
    with subprocess.Popen([sys.executable, "-c", SCRIPT], stdout=terminal_fd, stderr=terminal_fd, env=environment):
        os.close(terminal_fd)
        written = b""
        with contextlib.suppress(OSError), open(controller_fd, "rb", buffering=0) as terminal:
            while chunk := terminal.read(4096):
                written += chunk
    lines = re.split(r"[\r\n]+", re.sub(r"\x1b\[[\d;?]*\w", "", written.decode()))
    result = lines.index("[bold]" + "word " * 30 + "end")
    training, validating = lines[result + 1 : result + 3]
    assert re.match(r"Training +\S+ +4/10 loss 1.5 ", training) and len(training + "^C") < 80
    assert re.match(r"Validating +\S+ +0/2 ", validating)
    assert b"\x1b[?25h" in written[written.rindex(b"\x1b[?25l") :], "the cursor stays hidden"


def test_log_lines_are_throttled(caplog, monkeypatch):
    caplog.set_level(logging.INFO, "forumsum")
    monkeypatch.setattr("sys.stderr.isatty", lambda: False)
    monkeypatch.setattr("forumsum.progress.time", types.SimpleNamespace(monotonic=iter([0, 20, 40, 60]).__next__))
    with progress("Training", 10, 4) as advance:
        for _ in range(3):
            advance(1, "loss 2")
    assert caplog.messages == ["Training  6/10  loss 2  0:01:20 left"]


def test_remaining_time_ignores_slow_start(caplog, monkeypatch):
    caplog.set_level(logging.INFO, "forumsum")
    monkeypatch.setattr("sys.stderr.isatty", lambda: False)
    clock = iter([0, *range(600, 1000, 60)])
    monkeypatch.setattr("forumsum.progress.time", types.SimpleNamespace(monotonic=clock.__next__))
    with progress("Training", 10) as advance:
        for _ in range(6):
            advance(1)
    assert caplog.messages[-1] == "Training  6/10  0:04:00 left"


NOTEBOOK_CELL = """
import logging
from forumsum.progress import enable_notebook_logging, progress

enable_notebook_logging()
logging.getLogger("forumsum.training").info("Step 1")
with progress("<b>Training", 10, 3) as advance:
    advance(2, "loss 1.5")
"""


@pytest.mark.slow
def test_notebook_shows_bar_and_messages(tmp_path, monkeypatch):
    from jupyter_client import KernelManager

    monkeypatch.setenv("IPYTHONDIR", str(tmp_path))
    manager = KernelManager(ip="127.0.0.1", connection_file=str(tmp_path / "kernel.json"))
    manager.start_kernel()
    client = manager.client()
    messages = []
    try:
        client.start_channels()
        client.wait_for_ready(timeout=120)
        client.execute_interactive(NOTEBOOK_CELL, timeout=120, output_hook=messages.append)
    finally:
        client.stop_channels()
        manager.shutdown_kernel(now=True)
    updates = [message["content"]["data"] for message in messages if message["msg_type"] == "update_display_data"]
    assert updates[-1]["text/html"].startswith('<progress value="5" max="10"></progress> &lt;b&gt;Training  5/10')
    assert [message["content"]["text"] for message in messages if message["msg_type"] == "stream"] == ["Step 1\n"]
