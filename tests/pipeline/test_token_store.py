import hashlib
import json
import threading
from pathlib import Path

import pytest
from commands import write_chats
from etils import epath
from stores import example, stored
from tiny import tiny_model

from forumsum import Conversation, Turn, UserError
from forumsum.conversations.views import register_narrator
from forumsum.data.hashing import hash_text
from forumsum.pipeline.dataset import Dataset
from forumsum.pipeline.store_format import read_manifest
from forumsum.pipeline.store_writer import encode_conversations
from forumsum.pipeline.token_store import StoreReader, is_store, open_store, write_shards
from forumsum.tokenization.preprocessor import ConversationPreprocessor, Example, Text


@pytest.mark.parametrize("count", [0, 1, 4, 9])
def test_round_trip_across_shards(tmp_path, monkeypatch, count):
    monkeypatch.setattr("forumsum.pipeline.token_store.SHARD_SIZE", 4)
    examples = [example(number) for number in range(count)]
    records = stored(tmp_path, examples).records
    assert len(records.part.shards) == -(-count // 4)
    assert [records[row] for row in reversed(range(len(records)))] == examples[::-1]
    assert records.index["inputs"].tolist() == [len(each.inputs) for each in examples]


def test_round_trip_keeps_every_field(tmp_path):
    conversation = Conversation("é", (Turn("猫", "a\nb"),), ("one", "two"), "site", "thread", ("told",))
    expected = Example(conversation, [0, 70_000], [2], 3, 4, {"猫": "Speaker1"})
    assert list(stored(tmp_path, [expected])) == [expected]


def test_fingerprint_depends_on_rows_and_order(tmp_path):
    orders = [0, 1], [0, 1], [1, 0], [0, 2]
    fingerprints = [stored(tmp_path, map(example, rows)).records.part.fingerprint for rows in orders]
    assert fingerprints[0] == fingerprints[1]
    assert len(set(fingerprints)) == 3


def test_text_hash_is_stable():
    expected = int.from_bytes(hashlib.sha256(b"ana:seeyoubo:ok").digest()[:8], "little")
    assert hash_text(Conversation("1", (Turn("Ana", "See  you"), Turn("Bo", "OK")))) == expected


def test_store_is_relocatable_and_newer_format_is_rejected(tmp_path):
    data = Dataset(str(write_chats(tmp_path / "a.jsonl", range(3))))
    data.write_store(epath.Path(tmp_path / "store"), tiny_model("bart"), Text(), Text())
    moved = (tmp_path / "store").rename(tmp_path / "moved")
    assert is_store(str(moved))
    assert not is_store(str(tmp_path))
    assert list(Dataset(str(moved)).sources[0].read("")) == list(data.sources[0].read(""))

    (moved / "store.json").write_text('{"format": 99}')
    with pytest.raises(UserError, match="Upgrade forumsum"):
        open_store(str(moved))


@pytest.mark.parametrize("size", [0, 100, 300])
@pytest.mark.parametrize("suffix", [".npy", ".array_record"])
def test_truncated_file_is_reported(tmp_path, suffix, size):
    part = stored(tmp_path, map(example, range(9))).records.part
    (path,) = tmp_path.glob(f"*{suffix}")
    path.write_bytes(path.read_bytes()[:size])
    records = StoreReader(epath.Path(tmp_path), part)
    with pytest.raises(UserError, match=f"{suffix} is missing or damaged"):
        records.index, records[0]


def test_full_disk_is_reported(tmp_path):
    (tmp_path / "part-00000.array_record").symlink_to("/dev/full")
    rows = [Example(Conversation("1", (Turn("a", "b"),)), [5] * 1000, [6])] * 100
    with pytest.raises(UserError, match=r"Cannot write the token store.*No space left"):
        write_shards(epath.Path(tmp_path), "part", rows)


def test_narrator_runs_on_calling_thread():
    threads = set()
    register_narrator("recording", lambda turns: threads.add(threading.current_thread()) or "Ana speaks.")
    path = ConversationPreprocessor(tiny_model("bart"), Text(view="narrated", narrator="recording"))
    assert len(list(encode_conversations(path, iter([Conversation("1", (Turn("Ana", "hi"),))] * 5000)))) == 5000
    assert threads == {threading.current_thread()}


FORMAT_1_STORE = Path(__file__).parent / "fixtures/store_format_1"


@pytest.mark.parametrize(
    "get_object",
    [lambda manifest: manifest, lambda manifest: manifest["parts"][1], lambda manifest: manifest["parts"][0]["text"]],
    ids=["manifest", "part", "text"],
)
def test_unknown_key_is_rejected(tmp_path, get_object):
    manifest = json.loads((FORMAT_1_STORE / "store.json").read_text())
    get_object(manifest)["compression"] = "zstd"
    (tmp_path / "store.json").write_text(json.dumps(manifest))
    with pytest.raises(UserError, match="unknown key 'compression'"):
        read_manifest(epath.Path(tmp_path))


def test_manifest_without_sizes_is_migrated(tmp_path):
    manifest = json.loads((FORMAT_1_STORE / "store.json").read_text())
    manifest["parts"][0] |= {"count": 500_001, "shards": ["a", "b", "c"]}
    (tmp_path / "store.json").write_text(json.dumps(manifest))
    migrated = read_manifest(epath.Path(tmp_path))
    assert [part.sizes for part in migrated.parts] == [(250_000, 250_000, 1), (1,)]
    assert migrated.cache_key is None


def test_manifest_keys_are_stable(tmp_path):
    Dataset(["Ana: hi"]).write_store(epath.Path(tmp_path), tiny_model("bart"), Text(), Text())
    manifest = json.loads((tmp_path / "store.json").read_text())
    assert " ".join(manifest) == "model tokenizer parts format cache_key"
    (part,) = manifest["parts"]
    assert (
        " ".join(part)
        == "task split rate text count fingerprint shards sizes tokens passages objective held_out licence"
    )
    assert " ".join(part["text"]) == "input_length target_length prefix view narrator own_ids"
