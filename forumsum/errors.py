"""The exception for errors that the user can correct."""

import difflib
from collections.abc import Iterable


class UserError(ValueError):
    """Bad input or a bad setting. The command line prints the message alone, so it names the cause and the fix."""


def did_you_mean(name: str, known: Iterable[str]) -> str:
    """Returns a sentence to append to an error about a mistyped name, or "" if no known name is close."""
    spellings = {each.lower(): each for each in known}
    matches = difflib.get_close_matches(name.lower(), spellings, n=1)
    return f" Did you mean {spellings[matches[0]]}?" if matches else ""
