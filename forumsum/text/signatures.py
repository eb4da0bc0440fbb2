"""MinHash signatures of texts and their prefixes, which detect near duplicates without the texts.

A signature has one 32-bit hash per band, and a band combines three minimum hashes of word trigrams. Single trigram
hashes could be chained back into the text, so none is kept. Runs store signatures: the hashing must not change.
"""

import itertools
import zlib
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Int, UInt32

BAND_COUNT = 20
_HASHES_PER_BAND = 3
# A band matches with probability J ** 3 at Jaccard similarity J. 8 of 20 match 89% of the time at J = 0.8, and 0.2% of
# the time at J = 0.5.
_MIN_MATCHING_BANDS = 8
_MIN_PREFIX_WORDS = 8  # A shorter prefix, such as a greeting, starts many unrelated texts.
_MAX_CANDIDATES_PER_BAND = 8  # Keeps the time linear among texts that share a template.
_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)

BandHashes = UInt32[np.ndarray, "rows bands"]
Indices = Int[np.ndarray, " rows"]


class Signatures(NamedTuple):
    """One row for each text that has words, and one for each of its prefixes that ends with a segment.

    Attributes:
        text_indices: The text that each row belongs to.
        omitted_segments: How many trailing segments the row omits; 0 for the whole text.
    """

    bands: BandHashes
    text_indices: Indices
    omitted_segments: Indices


def _mix_bits(values: np.ndarray) -> np.ndarray:
    values = values * _MULTIPLIER
    return (values ^ (values >> 29)) * _MULTIPLIER


def _hash_trigrams(words: Sequence[bytes], positions: np.ndarray) -> np.ndarray:
    """Hashes the trigram that ends at each word. `positions` restarts at 0 in each text, so that none spans two."""
    word_hashes = np.fromiter(map(zlib.crc32, words), np.uint64, len(words))
    trigrams = word_hashes
    for distance in (1, 2):
        trigrams = trigrams * _MULTIPLIER + np.roll(word_hashes, distance) * (positions >= distance)
    return (_mix_bits(trigrams) >> 32).astype(np.uint32)


def compute_signatures(texts: Sequence[Sequence[Sequence[bytes]]]) -> Signatures:
    """Each text is a sequence of segments, such as turns, and each segment a sequence of words."""
    texts = [[segment for segment in text if segment] for text in texts]
    segments = list(itertools.chain.from_iterable(texts))
    segment_counts = np.array([len(text) for text in texts], np.int64)
    text_indices = np.repeat(np.arange(len(texts)), segment_counts)
    last_segments = np.cumsum(segment_counts)[text_indices] - 1
    first_segments = last_segments + 1 - segment_counts[text_indices]
    lengths = np.array([len(segment) for segment in segments], np.int64)
    starts = np.cumsum(lengths) - lengths
    words = list(itertools.chain.from_iterable(segments))
    trigrams = _hash_trigrams(words, np.arange(len(words)) - np.repeat(starts[first_segments], lengths))

    # Each text lies below all earlier ones after this offset, so the running minimum restarts with it.
    offsets = text_indices << 32
    multipliers = (_mix_bits(np.arange(1, BAND_COUNT * _HASHES_PER_BAND + 1, dtype=np.uint64)) >> 32) | 1
    bands = np.empty((len(segments), BAND_COUNT), np.uint32)
    for band, band_multipliers in enumerate(multipliers.astype(np.uint32).reshape(BAND_COUNT, -1)):
        band_hash = np.zeros(len(segments), np.uint64)
        for multiplier in band_multipliers:
            segment_minima = np.minimum.reduceat(trigrams * multiplier, starts)
            prefix_minima = np.minimum.accumulate(segment_minima - offsets) + offsets
            band_hash = _mix_bits(band_hash + prefix_minima.astype(np.uint64))
        bands[:, band] = band_hash >> 32

    omitted_segments = last_segments - np.arange(len(segments))
    is_kept = (omitted_segments == 0) | (starts + lengths - starts[first_segments] >= _MIN_PREFIX_WORDS)
    return Signatures(bands[is_kept], text_indices[is_kept], omitted_segments[is_kept])


def find_matches(queries: BandHashes, references: BandHashes) -> Iterator[tuple[Indices, Indices]]:
    """Yields batches of (query rows, reference rows) that are near duplicates. A pair may occur more than once."""
    for band in range(BAND_COUNT):
        order = np.argsort(references[:, band], kind="stable")
        sorted_hashes = references[order, band]
        query_rows = np.arange(len(queries))
        positions = np.searchsorted(sorted_hashes, queries[:, band])
        for _ in range(_MAX_CANDIDATES_PER_BAND):
            is_candidate = positions < len(order)
            is_candidate[is_candidate] = (
                sorted_hashes[positions[is_candidate]] == queries[query_rows[is_candidate], band]
            )
            query_rows = query_rows[is_candidate]
            positions = positions[is_candidate]
            reference_rows = order[positions]
            matching_bands = np.count_nonzero(queries[query_rows] == references[reference_rows], axis=1)
            is_match = matching_bands >= _MIN_MATCHING_BANDS
            yield query_rows[is_match], reference_rows[is_match]
            positions = positions + 1
