"""BC3 (Ulrich et al., 2008): 40 email threads, each summarized by three people who linked their sentences to lines."""

import logging
from collections.abc import Iterator
from pathlib import Path
from xml.etree.ElementTree import Element

from forumsum.conversations.types import Conversation, Turn
from forumsum.data.builder import ConversationBuilder, Splits, split_by_thread
from forumsum.data.registry import register_task
from forumsum.errors import UserError
from forumsum.sources.options import ReadOptions
from forumsum.storage.archives import find_file
from forumsum.tasks._cleaning import parse_sender_name, unescape
from forumsum.tasks._xml import parse_xml

log = logging.getLogger(__name__)

_VALIDATION_FRACTION = 13 / 40


class Bc3(ConversationBuilder):
    """Each sentence of a summary is an example, and its conversation is the lines that it links to."""

    name = "forumsum_bc3"
    SPLITS = ("train", "validation")
    FILES = "corpus.xml"
    HOW_TO_GET = "The University of British Columbia publishes bc3.1.0.zip: https://www.cs.ubc.ca/labs/lci/bc3.html"

    def read(self, source: Path, options: ReadOptions) -> Splits:
        examples = []
        unlinked_count = 0
        for listno, thread, summaries in _read_threads(source):
            for annotator, summary in enumerate(summaries, 1):
                for number, sentence in enumerate(summary, 1):
                    turns = _extract_turns(thread, {link.strip() for link in sentence.get("link", "").split(",")})
                    if turns and _get_text(sentence):
                        key = f"{listno}-{annotator}-{number}"
                        examples.append(Conversation(key, turns, (_get_text(sentence),), thread=listno))
                    else:
                        unlinked_count += 1
        if unlinked_count:
            log.info("Left out summary sentences that link to no line: %d.", unlinked_count)
        return split_by_thread(examples, _VALIDATION_FRACTION)


class Bc3Threads(Bc3):
    """Whole threads, each with its three summaries."""

    name = "forumsum_bc3_threads"

    def read(self, source: Path, options: ReadOptions) -> Splits:
        threads = []
        for listno, thread, summaries in _read_threads(source):
            texts = tuple(" ".join(map(_get_text, summary)) for summary in summaries)
            threads.append(Conversation(listno, _extract_turns(thread), texts, thread=listno))
        return split_by_thread(threads, _VALIDATION_FRACTION)


def _read_threads(source: Path) -> Iterator[tuple[str, Element, list[Element]]]:
    """Yields each thread's id, emails and summaries. The two files list the threads in different orders."""
    annotations = parse_xml(find_file(source, "annotation.xml", "annotations.xml"))
    summaries = {each.findtext("listno", "").strip(): each.findall("annotation/summary") for each in annotations}
    for thread in parse_xml(find_file(source, "corpus.xml")):
        listno = thread.findtext("listno", "").strip()
        if not summaries.get(listno):
            raise UserError(f"Thread {listno!r} of corpus.xml has no summary. Use both files of one release of BC3.")
        yield listno, thread, summaries[listno]


def _extract_turns(thread: Element, links: set[str] | None = None) -> tuple[Turn, ...]:
    """Returns one turn for each email, in the thread's order. With `links`, only those lines are included."""
    turns = []
    for email in thread.iter("DOC"):
        lines = [_get_text(line) for line in email.iter("Sent") if links is None or line.get("id") in links]
        if any(lines):
            turns.append(Turn(parse_sender_name(email.findtext("From", "")), "\n".join(filter(None, lines))))
    return tuple(turns)


def _get_text(element: Element) -> str:
    # The corpus is escaped twice and some of its lines three times. The XML parser has undone the first.
    return " ".join(unescape(unescape(element.text or "")).split())


register_task("bc3", builder=Bc3, licence="CC BY-SA 3.0")
register_task("bc3_threads", builder=Bc3Threads, licence="CC BY-SA 3.0")
