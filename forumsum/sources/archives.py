"""Recognizes an archive by its file name. storage/archive_reader.py reads it."""

from forumsum.sources.files import stem_and_suffix

_SUFFIXES = (".7z", ".zip", ".tar", ".tgz")


def is_archive_name(name: str) -> bool:
    return stem_and_suffix(name)[1] in _SUFFIXES
