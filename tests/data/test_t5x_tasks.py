import logging

import numpy as np
import pytest
from seqio_sandbox import build_tfds, sandbox, tfds_builder, write_chats  # noqa: F401

import forumsum
from forumsum import Conversation, Turn, UserError
from forumsum.cli.main import main
from forumsum.data.catalog import open_sources

pytestmark = [pytest.mark.slow, pytest.mark.network]

ROWS = [{"inputs": f"Ana: item {n} is late\nBo: I will call them", "targets": f"Item {n} is late."} for n in range(40)]
FEATURES = {"inputs": np.str_, "targets": np.str_}


@pytest.fixture(scope="module")
def seqio():
    from forumsum.data.seqio.frameworks import seqio

    return seqio


@pytest.fixture(scope="module")
def tf():
    from forumsum.data.seqio.frameworks import tf

    return tf


@pytest.fixture(scope="module")
def tokenizer():
    from transformers import AutoTokenizer

    return AutoTokenizer.from_pretrained("google-t5/t5-small")


@pytest.fixture(scope="module")
def spiece():
    from huggingface_hub import hf_hub_download

    return hf_hub_download("google-t5/t5-small", "spiece.model")


@pytest.fixture
def add_task(seqio, tf, spiece):
    """Registers a task as a T5X user would. Its default source is a function that takes no seed."""

    def build_rows(split, shuffle_files):
        return tf.data.Dataset.from_tensor_slices({name: [row[name] for row in ROWS] for name in FEATURES})

    def add(name="t5x", source=None, before=(), after=(), vocabulary=None, required=True, **arguments):
        feature = seqio.Feature(vocabulary or seqio.SentencePieceVocabulary(spiece, extra_ids=100), required=required)
        seqio.TaskRegistry.add(
            name,
            source=source or seqio.FunctionDataSource(build_rows, ["train"]),
            preprocessors=[*before, seqio.preprocessors.tokenize, *after, seqio.preprocessors.append_eos],
            output_features={"inputs": feature, "targets": feature},
            **arguments,
        )

    return add


def open_source(name="t5x"):
    (source,) = open_sources(name)
    return source


def test_tfds_task_keeps_its_token_ids(seqio, add_task, tokenizer, caplog):
    caplog.set_level(logging.INFO, "forumsum")
    build_tfds("memos", FEATURES, {"train": ROWS, "dev": ROWS[:2]})
    prefix = seqio.map_over_dataset(lambda row: {**row, "inputs": "summarize: " + row["inputs"]})
    add_task(source=seqio.TfdsDataSource("memos:1.0.0"), before=[prefix])
    source = open_source()
    examples = list(source.pretokenized.iterate_tokenized("train", 6, 32))
    for (_, inputs, targets), row in zip(examples, ROWS, strict=True):
        assert inputs.tolist() == tokenizer("summarize: " + row["inputs"]).input_ids[:6]
        assert targets.tolist() == tokenizer(row["targets"]).input_ids
    assert examples[0][0] == Conversation(
        "train-1", (Turn("", "summarize: " + ROWS[0]["inputs"]),), ("Item 0 is late.",)
    )
    assert list(source.read("train")) == [conversation for conversation, _, _ in examples]
    assert "frozen at one sample" in caplog.text
    assert "40 inputs fill the input length" in caplog.text
    with pytest.raises(UserError, match=r"no split 'test'. It has train, dev"):
        source.read("test")


def test_tfds_source_is_prepared_on_request(seqio, add_task, monkeypatch):
    from forumsum.data.seqio.frameworks import tfds

    monkeypatch.setitem(
        tfds.core.registered._DATASET_REGISTRY, "memos", tfds_builder("memos", FEATURES, {"train": ROWS})
    )
    add_task(source=seqio.TfdsDataSource("memos:1.0.0"))
    with pytest.raises(UserError, match="Run: forumsum prepare t5x"):
        open_source()
    assert main(["prepare", "t5x"]) == 0
    assert len(list(open_source().read("train"))) == 40


def test_splits_from_several_tfds_data_sets(seqio, add_task):
    build_tfds("memos", FEATURES, {"train": ROWS})
    splits = {"train": seqio.TfdsSplit("memos:1.0.0", "train"), "test": seqio.TfdsSplit("letters:1.0.0", "train")}
    add_task(source=seqio.TfdsDataSource(splits=splits))
    with pytest.raises(UserError, match="no data set"):
        open_source()
    build_tfds("letters", FEATURES, {"train": ROWS[:2]})
    assert len(list(open_source().read("test"))) == 2


def test_source_function_receives_a_seed(seqio, tf, add_task):
    def build_rows(split, shuffle_files, seed=None):
        return tf.data.Dataset.from_tensors({"inputs": f"seed {seed}", "targets": "x"})

    add_task(source=seqio.FunctionDataSource(build_rows, ["train"]))
    assert next(open_source().read("train")).turns[0].text == "seed 0"


def test_scores_are_aligned_with_targets(add_task):
    add_task(metric_fns=[lambda targets, scores: dict(zip(targets, scores, strict=True))])
    predictions = {"train-9": "", "train-2": ""}
    metrics = open_source().pretokenized.compute_metrics("train", predictions, 8, 8, lambda: [-8.0, -1.0])
    assert metrics == {"Item 8 is late.": -8, "Item 1 is late.": -1}


def test_random_preprocessors_are_deterministic(seqio, tf, add_task):
    @seqio.map_over_dataset(num_seeds=1)
    def add_noise(row, seed):
        draws = [tf.random.stateless_uniform((), seed), tf.random.uniform(())]
        return {**row, "inputs": tf.strings.join([tf.strings.as_string(draw) for draw in draws], " ")}

    add_task(before=[add_noise])
    first, *others = ([each.turns[0].text for each in open_source().read("train")] for _ in range(3))
    assert others == [first, first]
    assert len({draw for text in first for draw in text.split()}) == 80


def test_task_with_required_lengths_and_cache(seqio, add_task):
    def truncate(dataset, sequence_length):
        return dataset.map(lambda row: {name: row[name][: sequence_length[name] // 64] for name in FEATURES})

    add_task(after=[seqio.CacheDatasetPlaceholder(required=True), truncate])
    assert next(open_source().read("train")).summaries == ("Item",)


def test_example_ids_are_made_unique(add_task):
    add_task(before=[lambda dataset: dataset.take(3).map(lambda row: {**row, "id": "same"})])
    assert [each.id for each in open_source().read("train")] == ["same", "same#2", "same#3"]


def test_metrics_run_after_postprocessor(seqio, add_task):
    def postprocess(text, example, is_target):
        return (text.lower(), example["inputs_pretokenized"], is_target)

    def accuracy(targets, predictions):
        assert all(t[1] == p[1] and t[2] and not p[2] for t, p in zip(targets, predictions, strict=True))
        right = np.mean([t[0] == p[0] for t, p in zip(targets, predictions, strict=True)])
        return {"right": right, "count": seqio.metrics.Scalar(len(targets)), "sample": seqio.metrics.Text("x")}

    add_task(postprocess_fn=postprocess, metric_fns=[accuracy, lambda targets, scores: {"never": 0}])
    task = open_source().pretokenized
    assert task.compute_metrics("train", {"train-9": "ITEM 8 IS LATE.", "train-2": "No."}, 8, 2) == {
        "right": 0.5,
        "count": 2,
    }
    with pytest.raises(UserError, match="Only 1 of 2 predictions"):
        task.compute_metrics("train", {"train-1": "", "other": ""}, 8, 2)


def test_vocabulary_must_match_model(seqio, add_task, spiece, tokenizer):
    pieces = tokenizer.convert_ids_to_tokens(list(range(32100)))
    add_task()
    add_task("no_extras", vocabulary=seqio.SentencePieceVocabulary(spiece))
    add_task("forwards", vocabulary=seqio.SentencePieceVocabulary(spiece, 100, reverse_extra_ids=False))
    add_task("bytes", vocabulary=seqio.ByteVocabulary())
    add_task("lost", vocabulary=seqio.SentencePieceVocabulary("lost.model"))
    for name in ("t5x", "no_extras"):
        open_source(name).pretokenized.check_vocabulary(pieces, "t5-small")
    for name, model_pieces, message in [
        (
            "t5x",
            ["<s>", *pieces[1:]],
            r"spiece\.model, .* of other: id 0 is '<pad>' to the task and '<s>' to the model",
        ),
        ("t5x", pieces[:32000], "32,100 pieces and the model 32,000"),
        ("forwards", pieces, "id 32000"),
        ("bytes", pieces, "with ByteVocabulary, which is not the vocabulary of other"),
        ("lost", pieces, r"cannot load its vocabulary: .*lost\.model"),
    ]:
        with pytest.raises(UserError, match=message):
            open_source(name).pretokenized.check_vocabulary(model_pieces, "other")


def test_preprocessor_error_is_shortened(seqio, add_task):
    add_task(before=[seqio.map_over_dataset(lambda row: {"inputs": row["dialog"]})])
    with pytest.raises(UserError, match=r"^The task t5x cannot be read: KeyError: 'dialog'$"):
        open_source().read("train")


def test_missing_optional_feature_is_reported(seqio, add_task):
    add_task(before=[seqio.map_over_dataset(lambda row: {"targets": row["targets"]})], required=False)
    with pytest.raises(UserError, match="no output feature 'inputs'"):
        open_source().read("train")


def test_empty_target_is_not_a_summary(seqio, add_task):
    add_task(before=[seqio.map_over_dataset(lambda row: {**row, "targets": ""})])
    conversation, _, targets = next(open_source().pretokenized.iterate_tokenized("train", 32, 32))
    assert (conversation.summaries, targets.tolist()) == ((), [])


def test_rate_by_size_needs_example_count(seqio, add_task):
    add_task()
    seqio.MixtureRegistry.add("sized", ["t5x"], default_rate=seqio.mixing_rate_num_examples)
    with pytest.raises(UserError, match="needs num_input_examples"):
        open_sources("sized")


def test_t5x_task_is_unchanged_in_narrated_mixture(tmp_path, add_task):
    from forumsum.data.registry import register_mixture

    add_task()
    write_chats(tmp_path / "a.jsonl", 1)
    forumsum.register_task("ours", files="a.jsonl")
    register_mixture("both", {"ours": 1, "t5x": 2})
    found = [(each.name, each.rate, each.view, bool(each.pretokenized)) for each in open_sources("both_narrated")]
    assert found == [("ours_narrated", 1, "narrated", False), ("t5x", 2, "turns", True)]


def add_task_with_references(seqio, tf, add_task):
    def build_rows(split, shuffle_files):
        columns = {name: [row[name] for row in ROWS[:2]] for name in FEATURES}
        if split != "train":
            columns["answers"] = [[row["targets"], "Bo calls."] for row in ROWS[:2]]
        return tf.data.Dataset.from_tensor_slices(columns)

    def postprocess(text, example, is_target):
        return example["answers"] if is_target else text.removeprefix("answer: ")

    add_task(source=seqio.FunctionDataSource(build_rows, ["train", "test"]), postprocess_fn=postprocess)


def test_references_from_postprocess_fn_are_read_for_token_stores(seqio, tf, add_task):
    add_task_with_references(seqio, tf, add_task)
    conversation, _, _ = next(open_source().pretokenized.iterate_tokenized("test", 32, 32))
    assert conversation.summaries == ("Item 0 is late.", "Bo calls.")
    assert next(open_source().read("train")).summaries == ("Item 0 is late.",)


@pytest.mark.parametrize(("multi_reference", "expected"), [("max", 100), ("mean", 50)])
def test_rouge_uses_postprocessed_texts(seqio, tf, add_task, monkeypatch, multi_reference, expected):
    from forumsum.evaluation import scoring
    from forumsum.evaluation.tasks import EvaluationTask
    from forumsum.inference.long_inputs import GeneratedSummary
    from forumsum.tokenization.preprocessor import Example, Text

    add_task_with_references(seqio, tf, add_task)
    generated = GeneratedSummary("answer: Bo calls.", False, False)
    monkeypatch.setattr(scoring, "_generate", lambda *arguments: [generated])
    examples = [Example(Conversation("test-2", (Turn("", "text"),), ("Item 1 is late.",)), [], [])]
    task = EvaluationTask("t5x", "test", examples, Text(input_length=32, target_length=32), open_source().pretokenized)
    assert scoring.decode_and_score(None, None, [task], None, multi_reference).scores.rouge1 == expected
