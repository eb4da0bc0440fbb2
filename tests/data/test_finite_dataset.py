"""SeqIO tasks whose datasets repeat indefinitely."""

import itertools

import numpy as np
import pytest
from commands import get_error_message
from seqio_sandbox import sandbox  # noqa: F401

from forumsum import UserError
from forumsum.data.catalog import open_sources

pytestmark = pytest.mark.slow

ROWS = [{"inputs": [3, 4 + index], "targets": [5 + index]} for index in range(7)]
READ_LIMIT = 3000  # Far above the patched detection threshold, so that a regression fails instead of hanging.


@pytest.fixture(autouse=True)
def lower_detection_threshold(monkeypatch):
    monkeypatch.setattr("forumsum.data.seqio.finite_dataset._MIN_EXAMPLE_COUNT", 100)


def build_dataset(generate_rows):
    from forumsum.data.seqio.frameworks import tf

    signature = dict.fromkeys(ROWS[0], tf.TensorSpec([None], tf.int32))
    return tf.data.Dataset.from_generator(generate_rows, output_signature=signature)


def register_task(generate_rows, transform_source=lambda dataset: dataset, preprocessors=()):
    from forumsum.data.seqio.frameworks import seqio

    def build_split(split, shuffle_files):
        return transform_source(build_dataset(generate_rows))

    feature = seqio.Feature(seqio.PassThroughVocabulary(2**20), add_eos=False)
    source = seqio.FunctionDataSource(build_split, ["train"])
    seqio.TaskRegistry.add("repeated", source, dict.fromkeys(ROWS[0], feature), preprocessors=preprocessors)


def read_inputs():
    (source,) = open_sources("repeated")
    examples = itertools.islice(source.pretokenized.iterate_tokenized("train", 8, 8), READ_LIMIT)
    return [inputs.tolist() for _, inputs, _ in examples]


def generate_once():
    return iter(ROWS)


def generate_forever():
    return itertools.cycle(ROWS)


def generate_shuffled_forever():
    random = np.random.default_rng(0)
    while True:
        yield from random.permutation(ROWS)


def repeat_and_filter(dataset):
    return dataset.repeat().filter(lambda row: row["targets"][0] > 5)


def randomize_inputs(dataset):
    from forumsum.data.seqio.frameworks import tf

    return dataset.map(lambda row: row | {"inputs": tf.random.uniform([4], 3, 2**20, tf.int32)})


@pytest.mark.parametrize(
    "arguments",
    [
        pytest.param((generate_once, lambda dataset: dataset.repeat()), id="repeat"),
        pytest.param((generate_once, repeat_and_filter), id="repeat and filter"),
        pytest.param((generate_forever,), id="generator"),
        pytest.param((generate_shuffled_forever,), id="shuffled generator"),
        pytest.param((generate_forever, lambda dataset: dataset, [randomize_inputs]), id="random preprocessor"),
        pytest.param((generate_once, lambda dataset: dataset, [repeat_and_filter]), id="repeat in a preprocessor"),
    ],
)
def test_infinite_dataset_is_rejected(arguments):
    register_task(*arguments)
    with pytest.raises(UserError, match=r"train split of the task repeated .*repeat\(\)"):
        read_inputs()


@pytest.mark.parametrize(
    ("arguments", "pass_count"),
    [
        pytest.param((generate_once, lambda dataset: dataset.repeat(10)), 10, id="upsampled"),
        pytest.param((lambda: iter(ROWS * 12),), 12, id="small"),
        pytest.param((generate_once, lambda dataset: dataset.repeat(), [lambda ds: ds.take(210)]), 30, id="take"),
    ],
)
def test_finite_dataset_with_duplicates_is_read_completely(arguments, pass_count):
    register_task(*arguments)
    assert read_inputs() == [row["inputs"] for row in ROWS] * pass_count


def test_frequent_duplicate_among_distinct_examples_is_accepted():
    rows = [{"inputs": [3 + index * (index % 2)], "targets": [5]} for index in range(300)]
    register_task(lambda: iter(rows))
    assert read_inputs() == [row["inputs"] for row in rows]


def test_stats_exits_with_an_error():
    register_task(lambda: itertools.islice(generate_forever(), READ_LIMIT))
    assert "may be infinite" in get_error_message("stats", "repeated")
