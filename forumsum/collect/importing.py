"""Turns forum dumps, mail archives, chat exports and saved pages into one file of conversations."""

from collections.abc import Sequence

from forumsum.collect.output import folder_around, row_of, write_rows
from forumsum.sources.files import PathLike
from forumsum.sources.forums.reading import threads_in
from forumsum.sources.forums.sources import is_forum_file
from forumsum.sources.options import ReadOptions

_DEFAULTS = ReadOptions()


def import_threads(paths: Sequence[PathLike], out: PathLike, options: ReadOptions = _DEFAULTS, site: str = "") -> int:
    """Writes what `read_threads` finds as JSON Lines, whole or not at all, and returns the number of conversations.

    A thread that lacks posts has `"incomplete": true`.
    """
    is_among_inputs = folder_around(out, paths) and is_forum_file(out)
    rows = (
        row_of(conversation) | ({"incomplete": True} if is_incomplete else {})
        for conversation, is_incomplete in threads_in(paths, options, site)
    )
    return write_rows(out, rows, [out] if is_among_inputs else paths)
