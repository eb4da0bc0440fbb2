"""Near duplicates among conversations: the same messages under other names, with small edits or with more replies."""

import dataclasses
from collections.abc import Iterable, Iterator

import numpy as np

from forumsum.conversations.fingerprints import split_message_words
from forumsum.conversations.types import Conversation
from forumsum.data.hashing import Hashes, hash_text
from forumsum.text.signatures import BAND_COUNT, BandHashes, Signatures, compute_signatures, find_matches

_BATCH_WORDS = 50_000


def _make_empty_signatures() -> BandHashes:
    return np.empty((0, BAND_COUNT), np.uint32)


@dataclasses.dataclass(frozen=True)
class TrainingRecord:
    """The training data of a run and its ancestors. By default nothing is known of it.

    Attributes:
        hashes: The `hash_text` of each conversation, for exact duplicates.
        signatures: The MinHash signature of each conversation, for near duplicates.
        truncated_signatures: The same without the conversation's last turn.
        is_complete: Whether the arrays cover all of the data. If not, an overlap count is only a lower bound.
    """

    hashes: np.ndarray = dataclasses.field(default_factory=lambda: np.empty(0, np.uint64))
    signatures: BandHashes = dataclasses.field(default_factory=_make_empty_signatures)
    truncated_signatures: BandHashes = dataclasses.field(default_factory=_make_empty_signatures)
    is_complete: bool = False


def _iterate_signatures(conversations: Iterable[Conversation]) -> Iterator[Signatures]:
    """Yields at least one batch. `text_indices` counts from the first conversation."""
    batch: list[list[list[bytes]]] = []
    first_index = 0
    word_count = 0

    def compute_batch_signatures() -> Signatures:
        signatures = compute_signatures(batch)
        return signatures._replace(text_indices=signatures.text_indices + first_index)

    for conversation in conversations:
        batch.append(split_message_words(conversation))
        word_count += sum(map(len, batch[-1]))
        if word_count >= _BATCH_WORDS:
            yield compute_batch_signatures()
            first_index += len(batch)
            batch.clear()
            word_count = 0
    yield compute_batch_signatures()


def _compute_conversation_signatures(conversations: Iterable[Conversation]) -> Signatures:
    return Signatures(*map(np.concatenate, zip(*_iterate_signatures(conversations), strict=True)))


def build_training_record(hashes: Hashes, conversations: Iterable[Conversation]) -> TrainingRecord:
    """`hashes` has the `hash_text` of each of `conversations`, which are streamed."""
    whole = []
    truncated = []
    for batch in _iterate_signatures(conversations):
        whole.append(batch.bands[batch.omitted_segments == 0])
        truncated.append(batch.bands[batch.omitted_segments == 1])
    return TrainingRecord(hashes, np.concatenate(whole), np.concatenate(truncated), is_complete=True)


def mark_duplicates(conversations: list[Conversation], record: TrainingRecord) -> np.ndarray:
    """Returns for each conversation whether `record` has an exact or a near duplicate of it."""
    is_duplicate = np.isin(np.array([hash_text(each) for each in conversations], np.uint64), record.hashes)
    bands, indices, omitted_turns = _compute_conversation_signatures(conversations)
    for rows, _ in find_matches(bands, record.signatures):
        is_duplicate[indices[rows]] = True
    # Two prefixes are never compared: conversations that share only their opening are not duplicates.
    is_whole = omitted_turns == 0
    whole_indices = indices[is_whole]
    for rows, _ in find_matches(bands[is_whole], record.truncated_signatures):
        is_duplicate[whole_indices[rows]] = True
    return is_duplicate


def merge_duplicate_hashes(hashes: Hashes, conversations: Iterable[Conversation]) -> Hashes:
    """Replaces each conversation's `hash_text` with the smallest one in its connected group of near duplicates."""
    from scipy.sparse import coo_array, csgraph

    distinct_hashes, nodes = np.unique(hashes, return_inverse=True)
    bands, indices, omitted_turns = _compute_conversation_signatures(conversations)
    is_whole = omitted_turns == 0
    query_nodes = nodes[indices]
    reference_nodes = query_nodes[is_whole]
    shape = (len(distinct_hashes), len(distinct_hashes))
    graph = coo_array(shape, dtype=bool).tocsr()
    for query_rows, reference_rows in find_matches(bands, bands[is_whole]):
        edges = (query_nodes[query_rows], reference_nodes[reference_rows])
        graph += coo_array((np.ones(len(query_rows), bool), edges), shape)
    _, groups = csgraph.connected_components(graph, directed=False)
    _, first_nodes = np.unique(groups, return_index=True)
    return distinct_hashes[first_nodes[groups[nodes]]]
