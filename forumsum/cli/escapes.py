"""Escapes the characters in users' text that would control a terminal."""

import re

# Control codes, line separators, overrides of the writing direction, and the surrogates of a file's undecodable name.
_UNSAFE = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


def escape_control_characters(line: str) -> str:
    """Escapes such characters as JSON does, so a line of JSON keeps its meaning."""
    return _UNSAFE.sub(lambda match: f"\\u{ord(match[0]):04x}", line)
