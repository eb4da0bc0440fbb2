"""Stores for pretraining, with shards of a few rows in place of a corpus's 250,000."""

import dataclasses
import os
from pathlib import Path

import psutil
import pytest
from commands import get_error_message, list_example_ids, prepare_train_data, run_successfully, write_rows
from etils import epath
from tiny import tiny_model

from forumsum import UserError
from forumsum.pipeline.dataset import Dataset
from forumsum.pipeline.pretraining_corpus import Corpus
from forumsum.pipeline.sampler import MixtureSampler, select_subset
from forumsum.pipeline.token_store import StoreReader, open_store
from forumsum.tokenization.preprocessor import ConversationPreprocessor, Text


def write_threads(path, numbers, text=lambda n: n):
    return write_rows(path, ({"id": f"t{n}", "dialogue": f"Ana: we ask {text(n)}. ok\nBo: we ask"} for n in numbers))


@pytest.fixture(autouse=True)
def small_shards(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("forumsum.pipeline.token_store.SHARD_SIZE", 20)
    monkeypatch.setattr("forumsum.pipeline.token_store.MAX_OPEN_SHARDS", 3)
    monkeypatch.setattr("forumsum.pipeline.pretraining_corpus.MAX_NEAR_DUPLICATE_ROWS", 0)


def write_corpus_store(path):
    Dataset(str(path)).write_store(epath.Path("store"), tiny_model("bart"), Text(), Text(), "plain")
    return open_store("store")[1][0]


def test_epoch_covers_rows_with_few_open_shards(monkeypatch):
    train, held_out = Corpus(write_corpus_store(write_threads("a.jsonl", range(205)))).hold_out()
    sampler = MixtureSampler([train], 0)
    opened = []
    open_shard = StoreReader._open_shard
    monkeypatch.setattr(StoreReader, "_open_shard", lambda self, shard: opened.append(shard) or open_shard(self, shard))
    sampler.tasks[0] = dataclasses.replace(train, records=open_store("store")[1][0])
    epochs = [
        [each.conversation.id for each in sampler.read(sampler.get_step_indices(n, sampler.epoch_size))]
        for n in range(2)
    ]
    assert sorted(opened[:11]) == list(range(11))
    assert len(opened) <= 22
    assert sum(file.path.startswith(os.getcwd()) for file in psutil.Process().open_files()) == 3
    assert len(held_out) == 8
    assert epochs[0] != epochs[1]
    assert (
        sorted(epochs[0] + list_example_ids([held_out]))
        == sorted(epochs[1] + list_example_ids([held_out]))
        == sorted(f"t{n}" for n in range(205))
    )
    assert (
        set(select_subset(train, 30, 1).rows)
        < set(select_subset(train, 90, 1).rows)
        < set(range(205)) - set(held_out.rows)
    )


def test_row_with_duplicate_in_other_shard_is_not_held_out():
    first = write_corpus_store(write_threads("a.jsonl", range(220))).part.held_out
    copies = dict(zip((20, 21), first, strict=False))
    assert (
        write_corpus_store(write_threads("a.jsonl", range(220), lambda n: copies.get(n, n))).part.held_out == first[2:]
    )


@pytest.mark.slow
def test_sampler_needs_no_index_and_is_shardable(tiny_bart):
    write_corpus_store(write_threads("a.jsonl", range(50)))
    for index in Path("store").glob("*.npy"):
        index.unlink()
    command = "--model", tiny_bart, "--data=store", "--out=run", "--gin.OBJECTIVE=gap-sentences"
    inputs = prepare_train_data(*command)
    sampler = inputs.sampler
    other = prepare_train_data(*command).sampler
    indices = sampler.get_step_indices(0, 2 * sampler.epoch_size)
    assert inputs.is_pretraining
    assert (sampler.epoch_size, sampler.max_lengths) == (45, (512, 128))
    assert sampler.read(indices)[1::2] == other.read(indices[1::2])
    assert (
        len({(each.conversation.id, *each.inputs) for each in sampler.read(indices)}) > 50
    )  # New gaps in a new epoch.
    assert prepare_train_data(*command, "--gin.RANDOM_SEED=1").evaluation_tasks == inputs.evaluation_tasks


@pytest.mark.parametrize("damage", [Path.unlink, lambda path: path.write_bytes(path.read_bytes()[:900])])
def test_missing_shard_is_reported(damage):
    records = write_corpus_store(write_threads("a.jsonl", range(25)))
    damage(Path("store/part0-00001.array_record"))
    with pytest.raises(UserError, match=r"part0-00001\.array_record is missing or damaged"):
        records[24]


@pytest.mark.slow
def test_beam_matches_sequential_write(tiny_bart, monkeypatch):
    for number in range(5):
        write_threads(f"corpus/part-{number}.jsonl", range(30 * number, 30 * number + 30 * (number != 2)))
    monkeypatch.setattr("forumsum.data.partitions.PARTITION_BYTES", 3000)
    Dataset("corpus").write_store(
        epath.Path("plain"), dataclasses.replace(tiny_model("bart"), name=str(tiny_bart)), Text(), Text(), "plain"
    )
    monkeypatch.setattr("forumsum.pipeline.store_writer.run_sequentially", None)
    result = run_successfully("cache", "corpus", "--model", tiny_bart, "--out=beam")
    assert result.out.startswith("corpus: 120 examples")
    assert not result.err
    plain, beam = ({path.name: path.read_bytes() for path in Path(name).iterdir()} for name in ("plain", "beam"))
    assert plain == beam
    assert open_store("beam")[0].parts[0].sizes == (20,) * 6
    assert [row.id for row in Dataset("beam").sources[0].read("")] == [
        row.id for row in Dataset("corpus").sources[0].read("")
    ]

    command = "cache", "corpus", "--model", tiny_bart, "--out=new", "--objective=turns"
    assert get_error_message(*command, "--conversation-column=x").endswith("'id', 'dialogue'.")
    assert "Unexpected pipeline runner: None" in get_error_message(*command, "--beam=--runner=None")
    assert not Path("new").exists()


def test_format_1_store_opens():
    """Its four chats are model-written."""
    manifest, (train, validation) = open_store(Path(__file__).parent / "fixtures/store_format_1")
    model = tiny_model("pegasus")
    examples = [*train.read(range(len(train))), validation[0]]
    assert manifest.tokenizer == model.tokenizer.fingerprint
    assert validation.part.split == "validation"
    assert [each.conversation.id for each in examples] == list("abcd")
    assert examples[1].aliases == {"猫": "Speaker1"}
    assert examples == ConversationPreprocessor(model, train.part.text).encode([each.conversation for each in examples])
    assert train.index["targets"].tolist() == [len(each.targets) for each in examples[:3]]
    # A run that stored these rows resumes only if they get the same fingerprint again.
    Dataset(str(train.directory)).write_store(epath.Path("again"), model, Text(), Text())
    assert open_store("again")[0].parts[0].fingerprint == train.part.fingerprint
