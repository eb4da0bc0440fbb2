import cloudpickle
import pytest
from etils import epath
from stores import example, stored
from tiny import tiny_model

from forumsum.data.objective import Objective
from forumsum.pipeline.dataset import Dataset
from forumsum.pipeline.pretraining_corpus import Corpus
from forumsum.pipeline.sampler import MixtureSampler
from forumsum.pipeline.splits import Selection
from forumsum.pipeline.transforms.gap_sentences import GapSentenceTransform
from forumsum.pipeline.transforms.name_augmentation import SpeakerNameAugmentation
from forumsum.tokenization.preprocessor import ConversationPreprocessor, Text


def list_epochs(sampler, count):
    return [
        tuple(index.position for index in sampler.get_step_indices(number, sampler.epoch_size))
        for number in range(count)
    ]


@pytest.mark.parametrize("size", [1, 2, 5, 100, 5000])
def test_epoch_has_every_row_once(tmp_path, size):
    sampler = MixtureSampler([stored(tmp_path, map(example, range(size)))], 2**32 - 1)
    assert [sorted(epoch) for epoch in list_epochs(sampler, 3)] == [list(range(size))] * 3


@pytest.mark.slow
@pytest.mark.parametrize("size", [50, 5000])
def test_order_differs_by_seed_and_epoch(tmp_path, size):
    tasks = [stored(tmp_path, map(example, range(size)))]
    assert list_epochs(MixtureSampler(tasks, 1), 3) == list_epochs(MixtureSampler(tasks, 1), 3)
    assert len({epoch for seed in range(3) for epoch in list_epochs(MixtureSampler(tasks, seed), 3)}) == 9


def test_steps_continue_across_epochs(tmp_path):
    sampler = MixtureSampler([stored(tmp_path, map(example, range(5)))], 0)
    indices = sampler.get_step_indices(2, 8)
    assert indices == sampler.get_step_indices(0, 24)[16:]
    assert sampler.read(indices) == [sampler.tasks[0][index.position] for index in indices]


@pytest.mark.parametrize(
    ("sizes", "rates"),
    [((5, 500), (1, 1)), ((5, 500), (5, 500)), ((5, 500), (0.9, 0.1)), ((7, 31, 90), (0.2, 1 / 3, 1.7))],
)
def test_mixture_epoch_covers_rows_at_rates(tmp_path, sizes, rates):
    tasks = [stored(tmp_path, map(example, range(n)), f"t{n}", rate) for n, rate in zip(sizes, rates, strict=True)]
    sampler = MixtureSampler(tasks, 0)
    indices = sampler.get_step_indices(0, sampler.epoch_size)
    assert len({(index.task, index.position) for index in indices}) == sum(sizes)
    counts = [sum(index.task == number for index in indices) for number in range(len(tasks))]
    assert counts == pytest.approx([sampler.epoch_size * rate / sum(rates) for rate in rates], rel=0.01, abs=1)


def test_pickled_sampler_gives_same_examples(tmp_path):
    model = tiny_model("bart")
    text = Text().resolve(model)
    data = Dataset(
        [{"dialogue": f"{letter}ina: we ask. it is ok", "summary": f"{letter}ina asks."} for letter in "ABCD"]
    )
    (examples,) = data.load_records("", model, text, Text(), epath.Path(tmp_path / "examples"))
    (passages,) = data.load_records("", model, text, Text(), epath.Path(tmp_path / "passages"), "plain")
    selection = Selection.from_labelled_rows(examples)
    transforms = [
        SpeakerNameAugmentation(ConversationPreprocessor(model, text), selection),
        GapSentenceTransform(model, text, Objective("gap-sentences")),
    ]
    sampler = MixtureSampler([selection, Corpus(passages)], 3, transforms)
    expected = sampler.read(sampler.get_step_indices(1, 16))
    copy = cloudpickle.loads(cloudpickle.dumps(sampler))
    assert copy.read(copy.get_step_indices(1, 16)) == expected
