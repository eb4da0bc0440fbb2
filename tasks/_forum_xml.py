"""Reads the Ubuntu and NYC threads of Bhatia et al. (2014).

The original files are not public and their layout is known only from descriptions, so this accepts XML threads of
`InitPost` and `Post` elements, and elsewhere a text file per summary, with the thread's id in its name.
"""

import collections
import logging
import re
from pathlib import Path
from typing import ClassVar
from xml.etree.ElementTree import Element

from forumsum.conversations.types import Conversation, Turn
from forumsum.data.builder import ConversationBuilder, Splits, split_by_thread
from forumsum.errors import UserError
from forumsum.sources.files import open_text
from forumsum.sources.joins import Join
from forumsum.sources.options import ReadOptions
from forumsum.storage.archives import list_files
from forumsum.tasks._cleaning import unescape
from forumsum.tasks._xml import parse_xml

log = logging.getLogger(__name__)

_SITE_DIRECTORY_PATTERNS = {"ubuntuforums.org": "ubuntu", "tripadvisor.com": "nyc|trip.?advisor|new.?york"}
_SPEAKER_TAGS = ("userid", "user", "username", "author")
_METADATA_TAGS = {*_SPEAKER_TAGS, "class", "date", "time", "postid", "id"}
# Scraped forum text is seldom well-formed: it has bare ampersands, HTML's entities and control characters.
_BARE_AMPERSAND = re.compile(r"(<!\[CDATA\[.*?\]\]>)|&(?!(?:amp|lt|gt|quot|apos|#\d+|#x[0-9a-fA-F]+);)", re.DOTALL)
_UNPARSABLE = re.compile(r"\A\s*<\?xml.*?\?>|[\x00-\x08\x0b\x0c\x0e-\x1f]")


class ForumXml(ConversationBuilder, skip_registration=True):  # type: ignore[call-arg]
    """One site's threads that have a summary, half in train and half in validation."""

    SITE: ClassVar[str]
    SPLITS = ("train", "validation")
    FILES = "*.[xX][mM][lL]"
    TAKES_OPTIONS = True
    HOW_TO_GET = (
        "No public copy is known: ask the authors of Bhatia, Biyani and Mitra (2014) for threads and summaries."
    )

    def read(self, source: Path, options: ReadOptions) -> Splits:
        files = [path for path in list_files(source) if self._matches_site(path.relative_to(source.parent))]
        threads = _read_threads([path for path in files if path.suffix.lower() == ".xml"], options.encoding)
        if not threads:
            raise UserError(f"Found no thread of {self.SITE}: an XML file with InitPost or Post elements.")
        if options.summaries:
            join = Join("summary", options, by_thread=True)
            summaries = {key: list(join.claim(key, key)) for key in threads}
        else:
            aliases = {name.lower(): key for key, (stem, _) in threads.items() for name in (stem, key)}
            text_files = [path for path in files if path.suffix.lower() in ("", ".txt")]
            summaries = _read_summaries(text_files, aliases, options.encoding)
        labelled = [
            Conversation(key, turns, tuple(summaries[key]), site=self.SITE, thread=key)
            for key, (_, turns) in threads.items()
            if summaries[key]
        ]
        if not labelled:
            raise UserError(
                f"Found {len(threads)} threads and no summary. Name each summary's file after its thread, as in "
                f"{next(iter(threads))}.txt, or pass a table of ids and summaries with --summaries."
            )
        if len(labelled) < len(threads):
            log.warning("Left out threads that have no summary: %d of %d.", len(threads) - len(labelled), len(threads))
        return split_by_thread(labelled, 0.5)

    def _matches_site(self, path: Path) -> bool:
        """One archive may hold both sites. The innermost name that mentions just one of them decides."""
        for part in reversed(path.parts):
            sites = [site for site, names in _SITE_DIRECTORY_PATTERNS.items() if re.search(names, part, re.IGNORECASE)]
            if len(sites) == 1:
                return sites[0] == self.SITE
        return True


def _read_threads(paths: list[Path], encoding: str) -> dict[str, tuple[str, tuple[Turn, ...]]]:
    """Returns each thread's file name and turns, by its id."""
    threads: dict[str, tuple[str, tuple[Turn, ...]]] = {}
    for path in paths:
        try:
            text = _UNPARSABLE.sub("", _read_text(path, encoding))
            text = _BARE_AMPERSAND.sub(lambda match: match[1] or "&amp;", text)
            root = parse_xml(path, text)
        except UserError as error:
            log.warning("Left out a file: %s", error)
            continue
        elements = [element for element in root.iter() if _get_tag(element) == "thread"] or [root]
        for number, element in enumerate(elements, 1):
            stem = path.stem if len(elements) == 1 else f"{path.stem}-{number}"
            key = _get_field(element, "threadid", "id") or stem
            turns = _extract_turns(element)
            if not turns:
                log.warning("Left out %s, which has no posts.", stem)
            elif threads.setdefault(key, (stem, turns))[1] != turns:
                log.warning("Left out %s: another thread has its id, %s.", path.name, key)
    return threads


def _extract_turns(thread: Element) -> tuple[Turn, ...]:
    turns = []
    title = _get_field(thread, "title")
    for post in thread.iter():
        if _get_tag(post) in ("initpost", "post"):
            parts = [post.text or ""]
            for child in post:
                parts += ["" if _get_tag(child) in _METADATA_TAGS else " ".join(child.itertext()), child.tail or ""]
            text = " ".join(unescape(" ".join(parts)).split())
            if text:
                # The title often holds the question, which the opening post does not repeat.
                turns.append(Turn(_get_field(post, *_SPEAKER_TAGS) or "Unknown", f"{title}\n{text}".strip()))
                title = ""
    return tuple(turns)


def _read_summaries(paths: list[Path], aliases: dict[str, str], encoding: str) -> dict[str, list[str]]:
    summaries = collections.defaultdict(list)
    for path in paths:
        stem = path.stem.lower()
        # Longest first, as "annotator1_1042" may contain two ids.
        names = [stem, *sorted(re.findall(r"[^\W_]+", stem) + re.findall(r"\d+", stem), key=len, reverse=True)]
        key = next((aliases[name] for name in names if name in aliases), None)
        if not key or not path.stat().st_size:
            continue
        text = " ".join(_read_text(path, encoding).split())
        if text:
            summaries[key].append(text)
    return summaries


def _get_field(element: Element, *tags: str) -> str:
    values = {name.lower(): value for name, value in element.attrib.items()}
    values |= {_get_tag(child): child.text or "" for child in element}
    return next((" ".join(unescape(values[tag]).split()) for tag in tags if tag in values), "")


def _get_tag(element: Element) -> str:
    return element.tag.rpartition("}")[2].lower()


def _read_text(path: Path, encoding: str) -> str:
    with open_text(path, encoding) as file:
        return file.read()
