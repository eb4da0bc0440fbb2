"""Splits a conversation that exceeds the input length into chunks that each fit, and that together omit nothing."""

import bisect
import itertools
from collections.abc import Iterator, Sequence

from forumsum.tokenization.tokenizer import Tokenizer

TokenIds = list[int]

_CONTEXT_DIVISOR = 4  # The first turn, repeated in each chunk, takes at most a quarter of it.
_MAX_SPEAKER_LENGTH = 16
_WORD_PREFIXES = ("Ġ", "▁")
_SENTENCE_ENDS = (".", "?", "!", "。")


def _find_split_index(ids: TokenIds, start: int, max_length: int, pieces: Sequence[str]) -> int:
    """Returns the end of a span from `start`: a sentence boundary in its second half, or else a word boundary."""
    limit = start + max_length
    if limit >= len(ids):
        return len(ids)
    candidates = range(limit, start + max_length // 2, -1)
    word_starts = [index for index in candidates if pieces[ids[index]].startswith(_WORD_PREFIXES)]
    for index in word_starts:
        if pieces[ids[index - 1]].endswith(_SENTENCE_ENDS):
            return index
    return word_starts[0] if word_starts else limit


def _get_speaker_ids(turn: TokenIds, max_length: int, pieces: Sequence[str]) -> TokenIds:
    """Returns the ids of the "Name:" that starts a turn, if it has one."""
    for index, token_id in enumerate(turn[: min(_MAX_SPEAKER_LENGTH, max_length // 2)]):
        if pieces[token_id].endswith(":"):
            return turn[: index + 1]
    return []


def _split_turn(turn: TokenIds, start: int, max_length: int, pieces: Sequence[str]) -> Iterator[TokenIds]:
    """Yields `turn[start:]` as turns of the same speaker, each with at most `max_length` ids."""
    speaker_ids = _get_speaker_ids(turn, max_length, pieces)
    while start < len(turn):
        label = speaker_ids if start else []
        stop = _find_split_index(turn, start, max_length - len(label), pieces)
        yield label + turn[start:stop]
        start = stop


def _find_greedy_starts(turn_lengths: Sequence[int], capacity: int) -> list[int]:
    """Returns the index of each chunk's first turn, if each chunk takes all the turns that fit."""
    starts = [0]
    chunk_length = 0
    for index, length in enumerate(turn_lengths):
        chunk_length += length
        if chunk_length > capacity:
            starts.append(index)
            chunk_length = length
    return starts


def _find_balanced_starts(turn_lengths: Sequence[int], capacity: int) -> list[int]:
    """As `_find_greedy_starts`, with the smallest capacity that needs no more chunks."""
    chunk_count = len(_find_greedy_starts(turn_lengths, capacity))

    def is_sufficient(candidate: int) -> bool:
        return len(_find_greedy_starts(turn_lengths, candidate)) <= chunk_count

    min_capacity = bisect.bisect_left(range(capacity), True, lo=max(turn_lengths, default=0), key=is_sufficient)
    return _find_greedy_starts(turn_lengths, min_capacity)


def split_into_chunks(ids: TokenIds, prefix_length: int, max_length: int, tokenizer: Tokenizer) -> list[TokenIds]:
    """Returns chunks of about equal length, each of which starts with the prefix and the first turn.

    If the first turn is long, only its beginning is repeated, and the rest is treated like any other turn.

    Args:
        ids: The token ids of the prefix and the conversation.
        prefix_length: The number of ids in the prefix.
        max_length: The greatest length of a chunk, with its prefix.
        tokenizer: The tokenizer of `ids`.
    """
    separator_id = tokenizer.turn_separator_id
    groups = itertools.groupby(ids[prefix_length:], lambda token_id: token_id == separator_id)
    turns = [list(group) for is_separator, group in groups if not is_separator] or [[]]
    context_length = _find_split_index(turns[0], 0, (max_length - prefix_length) // _CONTEXT_DIVISOR, tokenizer.pieces)
    context = ids[:prefix_length] + turns[0][:context_length]
    capacity = max_length - prefix_length - context_length

    spans = []
    for index, turn in enumerate(turns):
        start = context_length if index == 0 else 0
        spans += [[separator_id, *span] for span in _split_turn(turn, start, capacity - 1, tokenizer.pieces)]
    starts = _find_balanced_starts([len(span) for span in spans], capacity)
    bounds = itertools.pairwise([*starts, len(spans)])
    return [[*context, *itertools.chain.from_iterable(spans[start:stop])] for start, stop in bounds]
