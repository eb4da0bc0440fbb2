import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from forumsum.pipeline.packing import Packer, pack_sequences

CAPACITY = (40, 12)
LENGTHS = st.lists(st.tuples(st.integers(1, 50), st.integers(0, 14)), min_size=1, max_size=40).map(np.array)


@given(LENGTHS)
def test_each_fitting_example_is_packed_once(lengths):
    packer = Packer(lengths)
    packed = []
    fitting = [index for index, (x, y) in enumerate(lengths) if x <= CAPACITY[0] and y <= CAPACITY[1]]
    assert np.flatnonzero(~packer.find_oversized(CAPACITY)).tolist() == fitting
    while row := packer.fill_row(CAPACITY):
        packed += row
        free = CAPACITY - lengths[row].sum(axis=0)
        assert (free >= 0).all()
        assert not any((lengths[index] <= free).all() for index in set(fitting) - set(packed))
    assert sorted(packed) == fitting


@given(LENGTHS, st.data())
def test_priority_examples_are_packed_first(lengths, data):
    lengths = np.minimum(lengths, CAPACITY)
    prioritized = data.draw(st.integers(0, len(lengths) - 1))
    assert Packer(lengths).fill_row(CAPACITY, np.arange(len(lengths)) == prioritized)[0] == prioritized


def test_padding_is_under_three_percent():
    lengths = np.random.default_rng(0).lognormal(4.7, 0.6, (500, 1)).astype(int).clip(1, 512)
    packer = Packer(lengths)
    rows = len(list(iter(lambda: packer.fill_row([512]), [])))
    assert not packer.waiting.any()
    assert lengths.sum() / (rows * 512) > 0.97


@given(st.lists(st.lists(st.lists(st.integers(0, 9), min_size=1, max_size=5), max_size=4), max_size=3))
def test_pack_sequences_round_trip(sequences):
    rows = pack_sequences(sequences, 4, 20)
    assert np.count_nonzero(rows.segments) == sum(len(ids) for row in sequences for ids in row)
    for index, row in enumerate(sequences):
        for number, ids in enumerate(row, 1):
            mask = rows.segments[index] == number
            assert rows.ids[index, mask].tolist() == ids
            assert rows.positions[index, mask].tolist() == list(range(len(ids)))
