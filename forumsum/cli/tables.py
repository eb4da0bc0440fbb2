"""Tables on standard output, for a terminal and for a pipe."""

from rich import box
from rich.console import Console
from rich.table import Table

_UNLIMITED_WIDTH = 10_000


def create_results_console() -> Console:
    """Returns a console that prints users' text verbatim. In a pipe it wraps no line, so that grep works."""
    console = Console(highlight=False, markup=False, emoji=False)
    if not console.is_terminal:
        console.width = _UNLIMITED_WIDTH
    return console


def create_plain_table(console: Console) -> Table:
    return Table(box=box.SIMPLE_HEAD if console.is_terminal else None, show_edge=False, pad_edge=False)
