"""Text files with a header before each turn, such as Zoom's chat and the transcripts of Teams and Otter."""

from collections.abc import Iterator

from forumsum.conversations.layouts import parse_layout
from forumsum.conversations.transcript import parse_transcript
from forumsum.sources.cells import text_of
from forumsum.sources.files import stem_and_suffix
from forumsum.sources.forums.file import ForumFile
from forumsum.sources.forums.posts import Found


def recognises(name: str, head: str) -> bool:
    return stem_and_suffix(name)[1] == ".txt" and bool(parse_layout(text_of(head)))


def read(file: ForumFile) -> Iterator[Found]:
    yield file.make_piece(parse_transcript(file.read_text()))
