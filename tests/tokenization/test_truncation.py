import itertools

from hypothesis import example, given
from hypothesis import strategies as st

from forumsum.tokenization.truncation import truncate_middle

SEPARATOR = 0


def build_thread(lengths):
    """Returns the turns and their joined ids. The ids count up from 1, so each identifies its position."""
    ids = itertools.count(1)
    turns = [list(itertools.islice(ids, length)) for length in lengths]
    return turns, [index for turn in turns for index in (*turn, SEPARATOR)][:-1]


def remove_separators(ids):
    return [index for index in ids if index != SEPARATOR]


@given(st.lists(st.integers(0, 30), min_size=1, max_size=12), st.integers(2, 90))
@example([0, 30], 10)
@example([30, 0], 10)
@example([30, 2, 30], 10)
def test_truncation_invariants(lengths, max_length):
    turns, ids = build_thread(lengths)
    kept = truncate_middle(ids, SEPARATOR, max_length)
    if len(ids) <= max_length:
        assert kept == ids
        return
    assert max_length - 1 <= len(kept) <= max_length
    assert remove_separators(kept) == sorted(set(remove_separators(kept)))
    if max_length >= 4:
        both_fit = len(turns[0]) + 1 + len(turns[-1]) <= max_length
        min_kept = max_length if both_fit else (max_length - 1) // 2
        assert {*turns[0][:min_kept], *turns[-1][:min_kept]} <= set(kept)
    for turn in turns:
        remaining = [index for index in turn if index in kept]
        assert remaining == turn[: len(remaining)], "a turn keeps its beginning, which names the speaker"
    assert all(SEPARATOR in (a, b) or b == a + 1 for a, b in itertools.pairwise(kept)), "no two turns are joined"


def test_both_ends_share_remaining_length():
    assert truncate_middle(build_thread([2] * 10)[1], SEPARATOR, 11) == [
        1,
        2,
        SEPARATOR,
        3,
        4,
        SEPARATOR,
        17,
        18,
        SEPARATOR,
        19,
        20,
    ]
