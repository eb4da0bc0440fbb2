r"""Regular expressions for the shape of a timestamp in any locale. `\d` matches the digits of every script."""

DIRECTION_MARKS = "\u200e\u200f\u061c\u202a\u202b\u202c\ufeff"

_DATE_SEPARATOR = rf"[{DIRECTION_MARKS}]?[./\-年月년월] ?[{DIRECTION_MARKS}]?"
DATE = rf"\d{{1,4}}{_DATE_SEPARATOR}\d\d?{_DATE_SEPARATOR}\d{{1,4}}"
"""Three numbers in any order."""

CLOCK = r"\d\d?(?:[:.]| h )\d\d(?:(?:[:.]| min )\d\d)?"
"""Hours and minutes, and perhaps seconds. A price has this shape too, so it needs a date beside it."""

WORDS = r"[^\d\n:：\[\]()\-–]{0,24}?"
"""What a locale puts around the numbers: punctuation, a day period, an era, or a word such as "at"."""

TIME = r"\d{1,2}:\d\d(?::\d\d)?(?:[.,]\d{1,9})?(?:[^\S\n]?[AaPp]\.?[^\S\n]?[Mm]\b\.?)?(?:Z| ?UTC|[+-]\d\d:?\d\d)?"
TIMESTAMP = rf"(?:{DATE}(?:,?[^\S\n]|T))?{TIME}(?:,?[^\S\n]{DATE})?"
"""A time with an optional date, and no other words. One match is certain."""

LOOSE_TIMESTAMP = rf"(?:[^\n:：\[\]()]{{0,30}}?\d:\d\d(?::\d\d)?|{DATE}{WORDS}{CLOCK})[^\n:：\[\]()]{{0,24}}?"
"""A time among any words. It needs a delimiter after it, and is certain only where it repeats from line to line."""
