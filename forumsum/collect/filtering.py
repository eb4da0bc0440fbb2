"""The paper's section 3.1: which conversations are fit to be summarized."""

import array
import dataclasses
import tempfile
import zlib
from collections.abc import Iterable, Iterator
from typing import IO, NamedTuple

import msgspec
import numpy as np

from forumsum.collect.artifacts import find_artifact
from forumsum.collect.word_list import WordList
from forumsum.conversations.fingerprints import fingerprint
from forumsum.conversations.types import Conversation
from forumsum.data.hashing import compute_shuffle_keys, hash_text
from forumsum.text.near_duplicates import NearDuplicates

REASONS = ("speakers", "turns", "artifacts", "offensive", "duplicate", "near_duplicate", "sample")
"""The filters, in the order in which they apply."""

NEAR_SHARE = 0.8


@dataclasses.dataclass(frozen=True)
class Rules:
    """`per_site` is 0 for no sample. Conversations that name no site count as one site."""

    words: WordList
    min_speakers: int = 2
    min_turns: int = 4
    per_site: int = 200
    seed: int = 0


class Verdict(NamedTuple):
    """`reason` is empty for a conversation that is kept, and else the first of `REASONS` that applies."""

    conversation: Conversation
    reason: str = ""
    found: str = ""
    copy_of: str = ""


def judge_alone(conversation: Conversation, rules: Rules) -> Verdict:
    """By the filters that need no other conversation."""
    turns = [turn for turn in conversation.turns if turn.text]
    speakers = {turn.speaker for turn in turns if turn.speaker}
    if len(speakers) < rules.min_speakers:
        return Verdict(conversation, "speakers")
    if len(turns) < rules.min_turns:
        return Verdict(conversation, "turns")
    texts = [turn.text for turn in turns]
    if any(map(find_artifact, texts)):
        return Verdict(conversation, "artifacts")
    # The full stop keeps a phrase from running on into the next message.
    if found := rules.words.find(" . ".join([*texts, *speakers, *conversation.summaries, *conversation.narration])):
        return Verdict(conversation, "offensive", found)
    return Verdict(conversation)


def judge(conversations: Iterable[Conversation], rules: Rules) -> Iterator[Verdict]:
    """A verdict on each conversation, in order, once all are read. Their order changes no verdict.

    The text waits in temporary files, so memory grows only by a few hundred bytes for each conversation.
    """
    with tempfile.TemporaryFile() as spool, tempfile.TemporaryFile() as scratch:
        candidates, encode = _Candidates(scratch), msgspec.msgpack.Encoder().encode
        for conversation in conversations:
            verdict = judge_alone(conversation, rules)
            if not verdict.reason:
                candidates.add(conversation)
            record = encode(verdict)
            spool.write(len(record).to_bytes(4) + record)
        outcomes, decode = candidates.outcomes(rules), msgspec.msgpack.Decoder(Verdict).decode
        spool.seek(0)
        while size := spool.read(4):
            verdict = decode(spool.read(int.from_bytes(size)))
            if not verdict.reason:
                reason, copy_of = next(outcomes)
                verdict = Verdict(verdict.conversation, reason, copy_of=copy_of)
            yield verdict


class _Candidates:
    """The conversations that passed on their own, which the other filters weigh against each other."""

    def __init__(self, scratch: IO[bytes]) -> None:
        self._near = NearDuplicates(scratch, NEAR_SHARE)
        self._ids: list[str] = []
        self._sites: dict[str, int] = {}
        self._facts = array.array("Q")

    def add(self, conversation: Conversation) -> None:
        shingles, opening = fingerprint(conversation)
        self._near.add(shingles, opening)
        self._ids.append(conversation.id)
        site = self._sites.setdefault(conversation.site.lower().removeprefix("www."), len(self._sites))
        # The site settles a tie before the id does, which may be a row number.
        label = zlib.crc32(conversation.site.encode()) << 32 | zlib.crc32(conversation.id.encode())
        self._facts.extend((hash_text(conversation), label, len(shingles), bool(conversation.summaries), site))

    def outcomes(self, rules: Rules) -> Iterator[tuple[str, str]]:
        """For each in turn, the reason to remove it and the id of the one that it copies. Either may be empty."""
        texts, labels, sizes, summarized, sites = np.asarray(self._facts).reshape(-1, 5).T
        reasons, originals = np.full(len(texts), -1, np.int8), np.full(len(texts), -1)
        # Among copies, one with a summary stays, and then the longest.
        order = np.lexsort((labels, texts, ~sizes, ~summarized))
        _, firsts, groups = np.unique(texts[order], return_index=True, return_inverse=True)
        twins = order[firsts][groups]
        repeats = twins != order
        reasons[order[repeats]], originals[order[repeats]] = REASONS.index("duplicate"), twins[repeats]
        for copy, original in self._near.copies(order[~repeats]):
            reasons[copy], originals[copy] = REASONS.index("near_duplicate"), original
        if rules.per_site:
            left = np.flatnonzero(reasons < 0)
            drawn = left[np.lexsort((compute_shuffle_keys(texts[left], rules.seed), sites[left]))]
            ranks = np.arange(len(drawn)) - sites[drawn].searchsorted(sites[drawn])
            reasons[drawn[ranks >= rules.per_site]] = REASONS.index("sample")
        for reason, original in zip(reasons, originals, strict=True):
            yield REASONS[reason] if reason >= 0 else "", self._ids[original] if original >= 0 else ""
