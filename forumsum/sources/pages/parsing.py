"""A page's bytes as a tree."""

import collections
import re

from selectolax.lexbor import LexborHTMLParser
from w3lib.encoding import html_to_unicode

from forumsum.errors import UserError

MAX_TAGS = 400_000
MAX_DEPTH = 2000

_TAG = re.compile(r"<(/?)([a-z][\w-]{0,20})")
_VOID_OR_IMPLIED = "a area br col dd dt embed hr img input li link meta option p param source td th tr wbr"
_SHAPES = "circle ellipse line path polygon polyline rect stop use"
_NEED_NO_END = frozenset(f"{_VOID_OR_IMPLIED} {_SHAPES}".split())


def decode(content: bytes, content_type: str | None = None) -> str:
    """As browsers do: by the byte order mark, the Content-Type, the page's declaration or else the bytes."""
    return html_to_unicode(content_type, content)[1]


def parse(html: str, name: str) -> LexborHTMLParser:
    if html.count("<") > MAX_TAGS:
        raise UserError(f"{name} has over {MAX_TAGS:,} tags. Save the thread as several pages.")
    # The time that HTML takes to parse grows with the square of its depth.
    unclosed, depth = collections.Counter[str](), 0
    for end, tag in _TAG.findall(html.lower()):
        if tag not in _NEED_NO_END and (unclosed[tag] or not end):
            unclosed[tag] += -1 if end else 1
            if (depth := depth + (-1 if end else 1)) > MAX_DEPTH:
                raise UserError(f"{name} has over {MAX_DEPTH:,} tags open at once. Save the page again.")
    return LexborHTMLParser(html)
