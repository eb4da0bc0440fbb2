"""The union of longest common subsequences between sentences, which ROUGE-Lsum counts.

A column of the usual table is kept as bits, one for each reference word, cleared where the length grows (Hyyrö 2004).
Two sentences can have several longest subsequences, and the score depends on which is read out, which is why no
library fits. `rouge-score` walks back from the end, takes any match that it meets, and otherwise drops the reference
word unless that would shorten the result. In bits: stop at the highest position that matches or grows.
"""

import itertools
import operator
from collections.abc import Iterator

import numpy as np
from jaxtyping import Bool, Int
from numpy.lib.stride_tricks import sliding_window_view

from forumsum.text.word_ids import EncodedTexts

_BITS = 64
_BATCH_PAIRS = 8192
_BLOCK_COLUMNS = 1024

_Sentences = Int[np.ndarray, " pairs"]


def compute_union_lcs(predictions: EncodedTexts, references: EncodedTexts) -> Bool[np.ndarray, " reference_words"]:
    """Marks the reference words in the longest subsequence that their sentence shares with some predicted sentence."""
    marked = np.zeros(len(references.words), bool)
    predicted_lengths = np.diff(predictions.sentence_bounds)
    reference_lengths = np.diff(references.sentence_bounds)
    windows = sliding_window_view(np.pad(references.words, (0, _BITS)), _BITS)
    for predicted, reference in _iterate_sentence_pairs(predictions, references):
        is_short = (predicted_lengths[predicted] <= _BITS) & (reference_lengths[reference] <= _BITS)
        order = np.flatnonzero(is_short)[np.argsort(-predicted_lengths[predicted[is_short]])]
        starts = references.sentence_bounds[reference[order]]
        found = _trace_short_pairs(predictions, predicted[order], windows[starts], reference_lengths[reference[order]])
        pair, position = np.divmod(np.flatnonzero(_unpack_bits(found.astype("<u8").tobytes())), _BITS)
        marked[starts[pair] + position] = True
        long_pairs = zip(predicted[~is_short].tolist(), reference[~is_short].tolist(), strict=True)
        for sentence, pairs in itertools.groupby(long_pairs, operator.itemgetter(1)):
            others = (predictions.words[_get_sentence_slice(predictions, other)].tolist() for other, _ in pairs)
            span = _get_sentence_slice(references, sentence)
            marked[span] |= _trace_long_pairs(others, references.words[span].tolist())
    return marked


def _get_sentence_slice(texts: EncodedTexts, sentence: int) -> slice:
    return slice(texts.sentence_bounds[sentence], texts.sentence_bounds[sentence + 1])


def _unpack_bits(bits: bytes) -> Bool[np.ndarray, " bits"]:
    return np.unpackbits(np.frombuffer(bits, np.uint8), bitorder="little").view(bool)


def _iterate_sentence_pairs(
    predictions: EncodedTexts, references: EncodedTexts
) -> Iterator[tuple[_Sentences, _Sentences]]:
    """Yields each sentence of a prediction with each sentence of its reference, in batches."""
    predicted_counts = np.diff(predictions.text_bounds)
    bounds = np.cumulative_sum(predicted_counts * np.diff(references.text_bounds), include_initial=True)
    for start in range(0, bounds[-1], _BATCH_PAIRS):
        pair = np.arange(start, min(start + _BATCH_PAIRS, bounds[-1]))
        text = np.searchsorted(bounds, pair, side="right") - 1
        reference, predicted = np.divmod(pair - bounds[text], predicted_counts[text])
        yield predictions.text_bounds[text] + predicted, references.text_bounds[text] + reference


def _trace_short_pairs(
    predictions: EncodedTexts,
    predicted: _Sentences,
    reference_words: Int[np.ndarray, "pairs 64"],
    reference_lengths: Int[np.ndarray, " pairs"],
) -> Int[np.ndarray, " pairs"]:
    """Returns each pair's subsequence as bits of a machine word. The longest predicted sentences must come first."""
    starts = predictions.sentence_bounds[predicted]
    lengths = predictions.sentence_bounds[predicted + 1] - starts
    column_bits = np.full(len(predicted), np.iinfo(np.uint64).max, np.uint64)
    remaining = column_bits >> (_BITS - reference_lengths).astype(np.uint64)
    columns = []
    for column in range(lengths.max(initial=0)):
        pair_count = int(np.count_nonzero(lengths > column))
        equal = reference_words[:pair_count] == predictions.words[starts[:pair_count] + column, None]
        matches = np.packbits(equal, bitorder="little").view("<u8")
        carries = column_bits[:pair_count] & matches
        column_bits = (column_bits[:pair_count] + carries) | (column_bits[:pair_count] - carries)
        columns.append((matches, matches | ~column_bits))
    found = np.zeros_like(remaining)
    for matches, stops in reversed(columns):
        pair_count = len(matches)
        up_to_stop = stops & remaining[:pair_count]
        for shift in (1, 2, 4, 8, 16, 32):
            up_to_stop |= up_to_stop >> shift
        taken = (up_to_stop ^ (up_to_stop >> 1)) & matches
        found[:pair_count] |= taken
        remaining[:pair_count] = up_to_stop ^ taken
    return found


def _trace_long_pairs(predicted: Iterator[list[int]], reference: list[int]) -> Bool[np.ndarray, " words"]:
    """The same for one reference sentence of any length against several predicted ones, in Python's integers."""
    positions: dict[int, int] = {}
    for position, word in enumerate(reference):
        positions[word] = positions.get(word, 0) | 1 << position
    all_bits = (1 << len(reference)) - 1
    found = 0
    for sentence in predicted:
        matches = [positions.get(word, 0) for word in sentence]
        blocks = [matches[i : i + _BLOCK_COLUMNS] for i in range(0, len(matches), _BLOCK_COLUMNS)]
        # Only the column before each block is kept, and the rest computed again on the way back, to bound memory.
        checkpoints = [all_bits]
        for block in blocks[:-1]:
            checkpoints.append(_compute_columns(block, checkpoints[-1], all_bits)[-1])
        remaining = all_bits
        for block, checkpoint in zip(blocks[::-1], checkpoints[::-1], strict=True):
            for match, column_bits in zip(
                block[::-1], _compute_columns(block, checkpoint, all_bits)[::-1], strict=True
            ):
                past_stop = 1 << ((match | (all_bits ^ column_bits)) & remaining).bit_length()
                taken = (past_stop >> 1) & match
                found |= taken
                remaining = (past_stop - 1) ^ taken
    return _unpack_bits(found.to_bytes(len(reference) // 8 + 1, "little"))[: len(reference)]


def _compute_columns(matches: list[int], column_bits: int, all_bits: int) -> list[int]:
    columns = []
    for match in matches:
        carries = column_bits & match
        if carries:
            column_bits = ((column_bits + carries) | (column_bits - carries)) & all_bits
        columns.append(column_bits)
    return columns
