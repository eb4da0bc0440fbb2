"""The email part of ConvoSumm (Fabbri et al., 2021): threads of the W3C's mailing lists, with summaries."""

import logging
import re
from collections.abc import Iterator
from pathlib import Path

from forumsum.conversations.types import Conversation, Turn
from forumsum.data.builder import ConversationBuilder, Splits
from forumsum.data.registry import register_task
from forumsum.errors import UserError
from forumsum.sources.files import open_text
from forumsum.sources.options import ReadOptions
from forumsum.storage.archives import find_file
from forumsum.tasks._cleaning import parse_sender_name, unescape

log = logging.getLogger(__name__)

_HEADER = re.compile(r'\s*Name: "(?P<name>[^"]*)"\s+Email: "(?P<email>[^"]*)".*?Subject: "(?P<subject>.*?)"(?=\s\s|$)')
_LINE_BREAK = re.compile(" {3,}")

# ConvoSumm has no ids, so the threads that BC3 also holds are identified by their first subject.
IN_BC3 = {
    "Location of August 30-31 1999 Face to Face": "043-10248963",
    "WAI-ER-IG Welcome and Introductions": "063-1009111",
    "Thank you!": "076-4622322",
    "Federal Credit Union Question ADA related": "078-1321398",
    "Interesting Poll on Accessibility": "078-3797219",
}


class ConvosummEmail(ConversationBuilder):
    """A turn per email. Threads that are in BC3 are kept out of train, so that BC3 stays a fair test."""

    name = "forumsum_convosumm_email"
    FILES = "train.source"
    HOW_TO_GET = "Its authors publish the .source and .target files through https://github.com/Yale-LILY/ConvoSumm"

    def read(self, source: Path, options: ReadOptions) -> Splits:
        files = {"train": "train", "validation": "val", "test": "test"}
        return {split: _read_conversations(source, stem, split) for split, stem in files.items()}


def _read_conversations(source: Path, stem: str, split: str) -> Iterator[Conversation]:
    threads = _read_lines(find_file(source, f"{stem}.source"))
    summaries = _read_lines(find_file(source, f"{stem}.target"))
    if len(threads) != len(summaries):
        raise UserError(f"{stem}.source has {len(threads)} lines and {stem}.target {len(summaries)}. They must match.")
    for number, (thread, summary) in enumerate(zip(threads, summaries, strict=True), 1):
        turns = []
        subjects = []
        for email in thread.split("</s>"):
            header = _HEADER.match(email)
            if not header:
                raise UserError(f"{stem}.source, line {number}: a message has no header. Pass ConvoSumm's email part.")
            body = _LINE_BREAK.sub("\n", unescape(email[header.end() :]).strip())
            turns.append(Turn(parse_sender_name(header["name"] or header["email"]), body))
            subjects.append(header["subject"])
        listno = IN_BC3.get(subjects[0], "")
        if listno and split == "train":
            log.info("Left out line %d of train.source, which is BC3's thread %s.", number, listno)
        else:
            yield Conversation(f"{split}-{number}", tuple(turns), (summary.strip(),), thread=listno)


def _read_lines(path: Path) -> list[str]:
    with open_text(path) as file:
        return file.read().rstrip("\n").split("\n")


register_task("convosumm_email", builder=ConvosummEmail, licence="CC BY-SA 4.0")
