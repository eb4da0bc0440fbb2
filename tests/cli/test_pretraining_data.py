"""What pretraining commands make of files, tasks and stores."""

import json
import os
from pathlib import Path

import numpy as np
import pytest
from commands import (
    get_error_message,
    list_example_ids,
    prepare_train_data,
    read_file_contents,
    read_train_job,
    run_successfully,
    write_chats,
    write_rows,
)
from seqio_sandbox import build_tfds, sandbox  # noqa: F401

import forumsum
from forumsum.models.weights import count_parameters
from forumsum.pipeline.dataset import Dataset
from forumsum.training.resolved_config import resolve_training

pytestmark = pytest.mark.slow

GAPS = "--gin.OBJECTIVE=gap-sentences"


@pytest.fixture
def forum():
    rows = ({"id": f"t{n}", "dialogue": f"Ana: we ask {n}. it is ok\nBo: we will ask\nAna: ok"} for n in range(30))
    return write_rows("corpus/part-0.jsonl", rows)


@pytest.fixture
def model(tiny_bart):
    return "--model", tiny_bart


def read_first_epoch(inputs):
    sampler = inputs.sampler
    return {
        each.conversation.id: [each.inputs, each.targets]
        for each in sampler.read(sampler.get_step_indices(0, sampler.epoch_size))
    }


def test_show_matches_first_epoch(forum, model):
    flags = *model, GAPS, "--gin.RANDOM_SEED=3"
    rows = map(json.loads, run_successfully("show", forum, *flags, "--json", "-n30").out.splitlines())
    shown = {row["id"]: [row["input_ids"], row["target_ids"]] for row in rows}
    assert "for pretraining" in run_successfully("cache", forum, *model, "--out=store").out
    for data in (forum, "store"):
        assert read_first_epoch(prepare_train_data("--data", data, *flags, "--out=run", "--validation=none")) == shown
    assert "<mask>" in run_successfully("show", "store", *model, "--objective=turns").out
    assert "Give --model" in get_error_message("show", forum, "--objective=turns")


def test_store_for_other_objective_is_retokenized(model, caplog):
    chats = write_chats("chats.jsonl", range(12))
    run_successfully("cache", chats, *model, "--out=labelled")
    run_successfully("cache", chats, *model, "--out=whole", "--objective=turns")
    retold = "--gin.OBJECTIVE=turns", "--gin.Objective.narrated=True"
    for store, flags in ("labelled", [GAPS]), ("whole", []), ("whole", retold):
        expected = read_first_epoch(prepare_train_data(*model, "--data", chats, "--out=a", *flags))
        assert read_first_epoch(prepare_train_data(*model, "--data", store, "--out=b", *flags)) == expected
        assert f"{store} was written for another objective" in caplog.text


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ([], "give --objective gap-sentences"),
        (["--gin.Objective.ratio=0.3"], "are for pretraining"),
        ([GAPS, "--gin.Objective.narrated=True"], "Give --objective turns"),
        ([GAPS, "--gin.Text.target_length=5"], "too small for pretraining"),
        (["--gin.OBJECTIVE=words"], "Choose one of gap-sentences, turns"),
    ],
)
def test_invalid_objective_settings(forum, model, flags, cause):
    assert cause in get_error_message("train", *model, "--data", forum, "--out=run", *flags)


def test_resume_requires_same_objective(forum, model):
    command = "train", *model, "--data", forum, "--out=run", "--gin.TRAIN_STEPS=1", "--gin.BATCH_SIZE=4"
    run_successfully(*command, GAPS, "--validation=none")
    assert len(np.load("run/trained_on.npy")) == 30
    before = read_file_contents("run")
    assert "strategy" in get_error_message(*command, GAPS, "--validation=none", "--gin.Objective.strategy=lead")
    assert read_file_contents("run") == before


def test_forums_task_reads_corpus_in_place(forum, model):
    assert "forumsum prepare forums --from PATH" in get_error_message("train", *model, "--data=forums", "--out=run")
    run_successfully("prepare", "forums", "--from=corpus")
    run_successfully("cache", "forums", *model, "--out=store")
    for data in ("forums", "store"):
        inputs = prepare_train_data(*model, "--data", data, "--out=run")
        assert inputs.objective.kind == "gap-sentences"
        assert len(list_example_ids(inputs.validation)) == 3
        assert not set(list_example_ids(inputs.validation)) & set(read_first_epoch(inputs))


def test_mixture_with_mixed_objectives_needs_flag(forum, model):
    from forumsum.data.registry import register_mixture

    forumsum.register_task("raw", files=forum, objective="turns")
    forumsum.register_task("labelled", files=write_chats("chats.jsonl", range(4)))
    register_mixture("both", {"raw": 1, "labelled": 1})
    assert "differ in their objective" in get_error_message("train", *model, "--data=both", "--out=run")
    assert len(read_first_epoch(prepare_train_data(*model, "--data=both", "--out=run", GAPS))) == 31


def test_tfds_is_stored_in_partitions(model, monkeypatch):
    monkeypatch.setattr("forumsum.data.seqio.loaders.PARTITION_ROWS", 4)
    build_tfds("pages", {"text": np.str_}, {"train": [{"text": f"page {n}"} for n in range(10)]})
    run_successfully("cache", "tfds:pages", *model, "--out=store")
    assert [c.turns[0].text for c in Dataset("store").sources[0].read("train")] == [f"page {n}" for n in range(10)]
    assert len(list(Path("store").glob("*.npy"))) == 3


def test_pipe_is_read_once(forum, model):
    reading, writing = os.pipe()
    with open(writing, "wb") as pipe:
        pipe.write(Path(forum).read_bytes())
    with open(reading):
        assert "30 examples" in run_successfully("cache", f"/dev/fd/{reading}", *model, "--out=store").out


def test_web_news_mixes_c4_configs(model):
    from forumsum.data.seqio.frameworks import seqio, tf, tfds

    def pages(builder, split, **_):
        texts = [f"Page {n} is in {builder.builder_config.name}.\nIt is short." for n in range(20)]
        columns = dict.fromkeys(builder.info.features, ["-"] * 20) | {"text": texts}
        return tf.data.Dataset.from_tensor_slices(columns)

    assert "c4 is not prepared" in get_error_message("show", "web_news")
    assert "`tfds build`" in get_error_message("prepare", "c4")
    for config in ("en", "realnewslike"):  # TFDS keeps its mock metadata in its repository, and not in its wheel.
        builder = tfds.builder(f"c4/{config}", data_dir="tfds")
        splits = [tfds.core.SplitInfo(name, [20], 1) for name in ("train", "validation")]
        builder.info.set_splits(tfds.core.SplitDict(splits))
        Path(builder.data_dir).mkdir(parents=True)
        builder.info.write_to_directory(builder.data_dir)
    with tfds.testing.mock_data(20, as_dataset_fn=pages, policy="use_files", data_dir="tfds"):
        run_successfully("cache", "web_news", *model, "--out=store", "--beam=--direct_num_workers=1")
        assert [task.name for task in seqio.get_mixture_or_task("web_news").tasks] == ["c4", "c4_news"]
    assert [len(c.turns) for c in Dataset("store").sources[0].read("train")] == [1] * 20
    inputs = prepare_train_data(*model, "--data=store", "--out=run")
    examples = inputs.sampler.read(inputs.sampler.get_step_indices(0, 50))
    assert sum("realnewslike" in each.conversation.turns[0].text for each in examples) == 10
    assert [len(task.examples) for task in inputs.evaluation_tasks] == [20, 20]


@pytest.mark.parametrize("corpus", ["forums", "web_news"])
def test_pretraining_configs_match_paper(corpus):
    job, _ = read_train_job(
        f"--gin_file=t5x_configs/pegasus_base_pretrain_{corpus}.gin", "--out=o", "--gin.VOCABULARY=v.model"
    )
    training = resolve_training(job.training, job.model, 516_000_000, is_pretraining=True, from_scratch=True)
    assert (training.steps, training.batch_size, training.learning_rate, job.text.lengths) == (
        600_000,
        1024,
        1e-4,
        (512, 128),
    )
    assert (job.data, job.random_weights, count_parameters(job.model)) == (corpus, True, 223_023_360)
