"""Keeps text as text in a CSV file that may be opened in a spreadsheet."""

import csv
import io
import re
from collections.abc import Iterable

_FORMULA = r"""['"\ \xa0\0]*+[=+\-@＝＋－＠]"""
_MONTH = r"(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]{0,6}"
_VALUE = rf"(?i:true|false|(?=\D*+\d)(?:[\W\d]|{_MONTH}|[ap]m|[etz])++)\Z"
_AT_RISK = re.compile(rf"{_FORMULA}|\s|{_VALUE}")
# A spreadsheet that expects semicolons or tabs misreads the quoting of a file with commas. To it, a cell may begin
# after any of these, even inside ours.
_BREAK = r"(?<=[;\t\r\n])"
_INNER_FORMULA = re.compile(rf"{_BREAK}(?={_FORMULA})")
_INNER_GUARD = re.compile(rf"{_BREAK}'(?={_FORMULA})")


def as_cell(text: str) -> str:
    """Puts an apostrophe before what a spreadsheet would run as a formula, trim, or turn into a number or a date.

    It is for text only: write a number that is meant as one without it.
    """
    rest = text.lstrip("'")
    own, rest = len(text) - len(rest), _INNER_FORMULA.sub("'", rest)
    # Some spreadsheets drop the first apostrophe. Doubling the text's own shows whether that has happened.
    return "'" * (2 * own + 1) + rest if own or _AT_RISK.match(rest) else rest


def as_csv(rows: Iterable[Iterable[object]]) -> bytes:
    """For a spreadsheet, in which each string stays text."""
    csv.writer(text := io.StringIO()).writerows([as_cell(x) if isinstance(x, str) else x for x in row] for row in rows)
    return text.getvalue().encode("utf-8-sig")  # Without the mark, Excel assumes Windows-1252.


def from_cell(cell: str) -> str:
    """Undoes `as_cell`, whether or not a spreadsheet has dropped the first apostrophe in the meantime."""
    rest = cell.lstrip("'")
    marks = len(cell) - len(rest)
    was_typed = marks == 1 and not _AT_RISK.match(rest)
    return "'" * (1 if was_typed else marks // 2) + _INNER_GUARD.sub("", rest)
