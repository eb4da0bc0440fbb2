import numpy as np
import pytest
from commands import list_example_ids
from stores import example, stored

from forumsum.data.hashing import compute_shuffle_keys


def test_shuffle_keys_match_splitmix64():
    first_output_for_seed_0 = 0xE220A8397B1DCDAF
    assert compute_shuffle_keys(np.zeros(1, np.uint64), 0).tolist() == [first_output_for_seed_0]


def test_samples_are_nested_and_uniform(tmp_path):
    rows = stored(tmp_path, map(example, range(20)))
    for count in range(1, 20):
        assert set(rows.sample(count, 3).rows) < set(rows.sample(count + 1, 3).rows)
    chosen = np.bincount(np.concatenate([rows.sample(5, seed).rows for seed in range(800)]))
    assert chosen == pytest.approx([200] * 20, abs=45)


@pytest.mark.parametrize(("count", "held"), [(1, 0), (9, 0), (10, 1), (100, 10), (6000, 500)])
def test_held_out_size(tmp_path, count, held):
    train, validation = stored(tmp_path, map(example, range(count))).hold_out()
    assert len(validation) == held
    assert sorted([*train.rows, *validation.rows]) == list(range(count))


def test_held_out_rows_ignore_file_order(tmp_path):
    first, second = (stored(tmp_path, map(example, range(50)[::step]), f"t{step}").hold_out()[1] for step in (1, -1))
    assert list_example_ids([first]) == list_example_ids([second])[::-1]


def test_threads_and_duplicates_stay_together(tmp_path):
    # Threads of three rows, and each pair of threads shares one text.
    examples = [example(n, f"copy {n // 6}" if n % 3 == 0 else None, f"thread {n // 3}") for n in range(120)]
    train, validation = stored(tmp_path, examples).hold_out()
    assert len(validation)
    assert not set(train.rows // 6) & set(validation.rows // 6)


def test_nothing_is_held_out_of_one_connected_group(tmp_path):
    examples = [example(n, "same" if n % 2 else None, f"thread {n // 2}") for n in range(40)]
    assert [len(part) for part in stored(tmp_path, examples).hold_out()] == [40, 0]
