"""What an answer holds: a file to save, and links to follow."""

import codecs
import itertools
import re
from collections.abc import Sequence
from typing import NamedTuple
from urllib.parse import urlencode

import msgspec
from scrapy.http import Response
from selectolax.lexbor import LexborHTMLParser

from forumsum.collect.crawl.fetching import header, location_of
from forumsum.collect.crawl.frontier import Kind
from forumsum.collect.crawl.links import links_on, refresh_on
from forumsum.errors import UserError
from forumsum.sources.pages.identity import digest, saved_from
from forumsum.sources.pages.parsing import decode, parse
from forumsum.sources.pages.reader import read_page

SAVED = "saved"
NO_THREAD = "no thread"
REDIRECTED = "redirected"

_TOPIC = r"([^?]*?/t/)(?:[^/?]*[^/?\d][^/?]*/)?(\d{1,15})"
_TOPIC_JSON = re.compile(rf"{_TOPIC}(\.json|/posts\.json\?.*)")
_TOPIC_PAGE = re.compile(rf"{_TOPIC}(?:/\d+)?/?(?:\?.*)?")
_DISCOURSE = "meta[name=generator][content^=Discourse], #data-discourse-setup"
_POSTS_AT_ONCE = 20


class File(NamedTuple):
    thread: str
    name: str
    content: bytes


class Answer(NamedTuple):
    """`outcome` is the word that the crawl's report counts the address under."""

    outcome: str
    links: Sequence[tuple[str, Kind]] = ()
    file: File | None = None
    redirect: str = ""


class _Post(msgspec.Struct):
    id: int
    post_number: int = 0


class _Stream(msgspec.Struct):
    posts: list[_Post]
    stream: list[int] = []
    is_mega: bool = msgspec.field(default=False, name="isMegaTopic")


class _Topic(msgspec.Struct):
    post_stream: _Stream


def read_answer(address: str, response: Response) -> Answer:
    if 300 <= response.status < 400:
        return Answer(REDIRECTED, redirect=location_of(response))
    if response.status != 200:
        return Answer(f"status {response.status}")
    content_type = header(response, "Content-Type")
    try:
        if topic := _TOPIC_JSON.fullmatch(address):
            return _read_topic(topic, response.body)
        if "html" in (content_type.lower() or "html"):
            return _read_html(address, decode(response.body, content_type))
    except (UserError, msgspec.MsgspecError, RecursionError):
        return Answer("unreadable")
    return Answer(NO_THREAD)


def _read_topic(address: re.Match[str], content: bytes) -> Answer:
    base, topic, rest = address.groups()
    stream = msgspec.json.decode(content, type=_Topic).post_stream
    if not stream.posts:
        return Answer(NO_THREAD)
    if stream.is_mega or "post_number=" in rest:
        # From 10,000 posts on, a topic does not list them. Each answer leads to the next, until one is empty.
        queries = [urlencode({"post_number": max(post.post_number for post in stream.posts), "asc": "true"})]
    else:
        present = {post.id for post in stream.posts}
        missing = [("post_ids[]", post) for post in stream.stream if post not in present]
        queries = [urlencode(missing[at : at + _POSTS_AT_ONCE]) for at in range(0, len(missing), _POSTS_AT_ONCE)]
    links = [(f"{base}{topic}/posts.json?{query}", Kind.REST_OF_THREAD) for query in queries]
    name = topic if rest == ".json" else f"{topic}-{digest(rest)}"
    return Answer(SAVED, links, File(topic, f"{name}.json", content))


def _read_html(address: str, html: str) -> Answer:
    tree = parse(html, address)
    if tree.css_first(_DISCOURSE):
        return Answer(NO_THREAD, _discourse_links(tree, address))
    # The byte order mark overrules the page's own declaration, which the server's header may have overruled.
    content = codecs.BOM_UTF8 + (saved_from(address) + html).encode(errors="replace")
    piece = read_page(content, address, keep_quotes=False)
    if piece is None or piece.private:
        if target := refresh_on(tree, address):
            return Answer(REDIRECTED, redirect=target)
        return Answer(NO_THREAD, list(links_on(tree, address, None)))
    # Named by its posts, a page that has several addresses is saved once.
    name = f"{piece.thread}-{digest(*(post.id or post.speaker + post.text for post in piece.posts))}.html"
    return Answer(SAVED, list(links_on(tree, address, piece.thread)), File(piece.thread, name, content))


def _discourse_links(tree: LexborHTMLParser, address: str) -> list[tuple[str, Kind]]:
    """Topics are fetched as JSON, which says which posts there are and which of them are hidden."""
    return [
        (f"{topic[1]}{topic[2]}.json", Kind.THREAD) if (topic := _TOPIC_PAGE.fullmatch(link)) else (link, Kind.OTHER)
        for link, _ in itertools.chain([(address, Kind.OTHER)], links_on(tree, address, None))
    ]
