"""Progress reporting: a bar on a terminal or in a notebook, and a periodic line in a log file."""

import collections
import contextlib
import datetime
import functools
import html
import logging
import os
import sys
import time
from collections.abc import Callable, Iterator
from typing import Any

log = logging.getLogger(__name__)

Advance = Callable[..., None]
"""`advance(count, note="")` reports that `count` more units are complete."""

_LOG_PERIOD_SECONDS = 30
_NOTEBOOK_PERIOD_SECONDS = 0.25
_RATE_WINDOW = 5


@functools.cache
def _get_terminal_display() -> Any:
    """One display holds all bars that are open at the same time."""
    from rich import progress as bars
    from rich.console import Console
    from rich.constrain import Constrain
    from rich.table import Column

    console = Console(stderr=True, soft_wrap=True, highlight=False)

    class Display(bars.Progress):
        def get_renderable(self) -> Constrain:
            # Leaves room for the ^C that a terminal echoes. It would wrap a full line, which is then never erased.
            return Constrain(super().get_renderable(), min(console.width - 3, 120))

    return Display(
        bars.TextColumn("{task.description}"),
        bars.BarColumn(bar_width=None),
        bars.MofNCompleteColumn(table_column=Column(no_wrap=True)),
        bars.TextColumn("{task.fields[note]}"),
        bars.TimeRemainingColumn(table_column=Column(no_wrap=True)),
        console=console,
        transient=True,
        refresh_per_second=4,
        speed_estimate_period=600,
        # Output to the same terminal must go above the bar, or the bar would overwrite it.
        redirect_stdout=sys.stdout.isatty(),
    )


@contextlib.contextmanager
def _show_terminal_bar(title: str, total: int | None, completed: int) -> Iterator[Advance]:
    display = _get_terminal_display()
    with contextlib.nullcontext() if display.tasks else display:
        task = display.add_task(title, total=total, completed=completed, note="")
        try:
            yield lambda count, note="": display.update(task, advance=count, note=note)
        finally:
            display.remove_task(task)


class _ThrottledProgress:
    """Passes the completed count and a line of text to `emit`, at most once in `period_seconds`."""

    def __init__(
        self, title: str, total: int | None, completed: int, period_seconds: float, emit: Callable[[int, str], None]
    ) -> None:
        self._title = title
        self._total = total
        self._completed = completed
        self._period_seconds = period_seconds
        self._emit = emit
        self._note = ""
        # The rate covers the last few lines only, because the first steps include compilation.
        self._samples = collections.deque([(time.monotonic(), completed)], maxlen=_RATE_WINDOW)

    def advance(self, count: int, note: str = "") -> None:
        self._completed += count
        self._note = note
        now = time.monotonic()
        if count and now - self._samples[-1][0] >= self._period_seconds:
            self.flush(now)

    def flush(self, now: float) -> None:
        start_time, start_count = self._samples[0]
        self._samples.append((now, self._completed))
        fields = [self._title, f"{self._completed}/{self._total}" if self._total else str(self._completed), self._note]
        if self._total and start_count < self._completed < self._total:
            seconds_per_unit = (now - start_time) / (self._completed - start_count)
            remaining = datetime.timedelta(seconds=round(seconds_per_unit * (self._total - self._completed)))
            fields.append(f"{remaining} left")
        self._emit(self._completed, "  ".join(filter(None, fields)))


def _is_notebook() -> bool:
    ipython = sys.modules.get("IPython")
    return ipython is not None and hasattr(ipython.get_ipython(), "kernel")


@contextlib.contextmanager
def _show_notebook_bar(title: str, total: int | None, completed: int) -> Iterator[Advance]:
    """An HTML progress element, which needs no widget extension."""
    handle = sys.modules["IPython"].display.display({"text/plain": title}, raw=True, display_id=True)

    def update(count: int, text: str) -> None:
        attributes = f' value="{count}" max="{total}"' if total else ""
        markup = f"<progress{attributes}></progress> {html.escape(text)}"
        handle.update({"text/html": markup, "text/plain": text}, raw=True)

    throttled = _ThrottledProgress(title, total, completed, _NOTEBOOK_PERIOD_SECONDS, update)
    throttled.flush(time.monotonic())
    try:
        yield throttled.advance
    finally:
        if total:
            throttled.flush(time.monotonic())
        else:
            handle.update({"text/plain": ""}, raw=True)  # An indeterminate bar would keep moving.


def enable_notebook_logging() -> None:
    """In a notebook, prints the package's INFO messages, unless the user has configured logging."""
    package_log = logging.getLogger("forumsum")
    if _is_notebook() and not package_log.hasHandlers() and package_log.level == logging.NOTSET:
        package_log.addHandler(logging.StreamHandler(sys.stdout))
        package_log.setLevel(logging.INFO)
        package_log.propagate = False  # absl adds a root handler when it first logs.


def progress(title: str, total: int | None, completed: int = 0) -> contextlib.AbstractContextManager[Advance]:
    """Returns a context that reports progress. Outside a notebook, the package's logger must be enabled for INFO."""
    if _is_notebook():
        return _show_notebook_bar(title, total, completed)
    if sys.stderr.isatty() and os.environ.get("TERM") != "dumb" and log.isEnabledFor(logging.INFO):
        return _show_terminal_bar(title, total, completed)
    throttled = _ThrottledProgress(title, total, completed, _LOG_PERIOD_SECONDS, lambda _, text: log.info("%s", text))
    return contextlib.nullcontext(throttled.advance)
