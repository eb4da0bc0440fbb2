"""Removes temporary files and incomplete outputs however the process ends. They may hold users' raw text."""

import contextlib
import fcntl
import os
import shutil
import signal
import sys
import threading
from collections.abc import Iterator
from pathlib import Path

_PREFIX = "forumsum-scratch-"
_LOCK_NAME = "lock"
# `read` returns when the parent's end of the pipe closes, which the kernel does however the parent exits.
_CLEANUP_SCRIPT = 'trap "" HUP INT TERM; read -r line; rm -rf -- "$1"'


@contextlib.contextmanager
def remove_if_killed(path: str | os.PathLike[str]) -> Iterator[None]:
    """Starts a process that removes the local file or directory `path` if this process dies within the block."""
    import subprocess  # Every command imports this module, and most need no subprocess.

    with subprocess.Popen(
        ["/bin/sh", "-c", _CLEANUP_SCRIPT, "forumsum-cleanup", os.path.abspath(path)],
        stdin=subprocess.PIPE,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        start_new_session=True,
    ) as process:
        try:
            yield
        finally:
            process.kill()


@contextlib.contextmanager
def create_temporary_directory() -> Iterator[Path]:
    """Yields an empty directory that only the user can access, and removes it however the process exits."""
    import tempfile

    _remove_abandoned_directories(Path(tempfile.gettempdir()))
    root = Path(tempfile.mkdtemp(prefix=_PREFIX))
    with remove_if_killed(root), open(root / "unlocked", "wb") as lock_file:
        try:
            fcntl.flock(lock_file, fcntl.LOCK_EX)
            (root / "unlocked").rename(root / _LOCK_NAME)  # Under this name it is locked while its owner lives.
            (root / "files").mkdir()
            yield root / "files"
        finally:
            shutil.rmtree(root, ignore_errors=True)


def _remove_abandoned_directories(parent: Path) -> None:
    """A power failure, or a kill of the whole control group, also ends the cleanup process."""
    for root in parent.glob(f"{_PREFIX}*"):
        with contextlib.suppress(OSError):
            if root.lstat().st_uid == os.getuid():
                with open(root / _LOCK_NAME, "r+b") as lock_file:
                    fcntl.flock(lock_file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                    shutil.rmtree(root)


@contextlib.contextmanager
def exit_on_termination() -> Iterator[None]:
    """Raises `SystemExit(128 + signal)` on SIGTERM or SIGHUP, so that the stack unwinds as for Ctrl-C.

    A signal that is already handled or ignored is left unchanged.
    """
    is_main_thread = threading.current_thread() is threading.main_thread()
    candidates = (signal.SIGTERM, signal.SIGHUP) if is_main_thread else ()
    numbers = [number for number in candidates if signal.getsignal(number) == signal.SIG_DFL]
    process_id = os.getpid()

    def raise_exit(number: int, frame: object) -> None:
        if os.getpid() != process_id:  # A forked worker must not run its parent's cleanup.
            os._exit(128 + number)
        # Schedulers may send the signal more than once, which must not interrupt the cleanup.
        if not isinstance(sys.exception(), SystemExit):
            raise SystemExit(128 + number)

    for number in numbers:
        signal.signal(number, raise_exit)
    try:
        yield
    finally:
        for number in numbers:
            signal.signal(number, signal.SIG_DFL)


@contextlib.contextmanager
def defer_signals() -> Iterator[None]:
    """Delivers SIGINT and SIGTERM after the block."""
    if threading.current_thread() is not threading.main_thread():  # Handlers interrupt only the main thread.
        yield
        return
    received_numbers: list[int] = []
    previous_handlers = {}
    for number in (signal.SIGINT, signal.SIGTERM):
        previous_handlers[number] = signal.signal(number, lambda number, frame: received_numbers.append(number))
    try:
        yield
    finally:
        for number, handler in previous_handlers.items():
            signal.signal(number, handler or signal.SIG_DFL)
        for received_number in received_numbers:
            signal.raise_signal(received_number)
