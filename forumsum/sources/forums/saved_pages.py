"""Thread pages, as a browser, wget or the crawler saved them."""

import re
from collections.abc import Iterator

from forumsum.sources.files import stem_and_suffix
from forumsum.sources.forums.file import ForumFile, NoThread
from forumsum.sources.forums.posts import Found

_START = re.compile(r"\s*+(?:<\?xml[^>]*+>\s*+|<!--[^>]*+>\s*+)*+<(?:!doctype html|html)", re.IGNORECASE)


def recognises(name: str, head: str) -> bool:
    return stem_and_suffix(name)[1] in (".html", ".htm", ".xhtml") or bool(_START.match(head))


def read(file: ForumFile) -> Iterator[Found]:
    from forumsum.sources.pages.reader import read_page

    html = file.decode(file.whole())
    piece = read_page(html, file.origin, file.options.keep_quotes, keep_hidden=file.options.keep_private)
    if piece is None:
        raise NoThread
    piece.site = file.sites.host(file.location) or piece.site or file.site
    yield piece
