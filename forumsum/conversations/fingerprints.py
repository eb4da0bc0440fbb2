"""What stays the same in a conversation when it is masked, given pseudonyms or exported again."""

import itertools
import re
import zlib

from forumsum.conversations.transcript import parse_transcript
from forumsum.conversations.types import Conversation
from forumsum.text.folding import words_of
from forumsum.text.near_duplicates import Shingles, shingles_of

_MENTION = re.compile(r"@[\w.-]++")
_MASKS = frozenset([b"email", b"phone", b"name"])
_OPENING_WORDS = 16


def split_message_words(conversation: Conversation) -> list[list[bytes]]:
    """Returns each turn's words without names, mentions and masks. Runs store hashes of them: it must not change."""
    turns = conversation.turns
    if len(turns) == 1 and not turns[0].speaker:  # A T5X task gives a whole transcript as one turn.
        turns = parse_transcript(turns[0].text)
    is_name = _MASKS.union(words_of(" ".join({turn.speaker for turn in turns}))).__contains__
    return [list(itertools.filterfalse(is_name, words_of(_MENTION.sub(" ", turn.text)))) for turn in turns]


def fingerprint(conversation: Conversation) -> tuple[Shingles, int]:
    """The runs of words in the messages, less names, mentions and masks; and a hash of the first few words."""
    words = list(itertools.chain.from_iterable(split_message_words(conversation)))
    return shingles_of(words), zlib.crc32(b" ".join(words[:_OPENING_WORDS]))
