import functools
import hashlib
import http.server
import importlib
import json
import threading

import py7zr
import pytest
from seqio_sandbox import read_all, sandbox  # noqa: F401

from forumsum import Conversation, Turn, UserError
from forumsum.cli.main import main
from forumsum.data.catalog import open_sources
from forumsum.sources.options import ReadOptions

pytestmark = pytest.mark.slow


def write_corpus(directory, summary="Ana is late."):
    directory.mkdir(exist_ok=True)
    row = {"dialogue": "Ana: late, 10:30\r\nBo:ok", "summary": summary}
    train = [{"id": str(99 - n), **row} for n in range(30)] + [{"id": "empty", "dialogue": "", "summary": "none"}]
    for name, rows in {"train": train, "val": [{"id": "v", **row}], "test": [{"id": "t", **row}]}.items():
        (directory / f"{name}.json").write_text(json.dumps(rows))
    return str(directory)


@pytest.fixture
def archive(tmp_path):
    write_corpus(tmp_path / "corpus")
    with py7zr.SevenZipFile(tmp_path / "corpus.7z", "w") as file:
        file.writeall("corpus")
    return tmp_path / "corpus.7z"


@pytest.fixture
def builder(archive, monkeypatch):
    """SAMSum's builder, pointed at a local server of the made-up archive."""

    class Handler(http.server.SimpleHTTPRequestHandler):
        def log_message(self, *args):
            pass

    samsum = importlib.import_module("forumsum.tasks.samsum").Samsum
    with http.server.HTTPServer(("127.0.0.1", 0), functools.partial(Handler, directory=archive.parent)) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        monkeypatch.setenv("no_proxy", "*")
        monkeypatch.setattr(samsum, "URL", f"http://127.0.0.1:{server.server_port}/corpus.7z")
        yield samsum
        server.shutdown()


def test_rows_are_kept_in_order(archive, capfd):
    assert main(["prepare", "samsum", "--from", str(archive)]) == 0
    assert capfd.readouterr() == ("samsum is prepared: 31 train, 1 validation, 1 test\n", "")
    splits = read_all("samsum")
    assert [each.id for each in splits["train"]] == [*map(str, range(99, 69, -1)), "empty"]
    assert splits["train"][-1] == Conversation("empty", (), ("none",))
    assert splits["validation"] == [
        Conversation("v", (Turn("Ana", "late, 10:30"), Turn("Bo", "ok")), ("Ana is late.",))
    ]


def test_last_prepared_data_is_read(tmp_path):
    from forumsum.data.seqio.frameworks import tfds

    for summary in ("first", "second", "first"):
        assert main(["prepare", "samsum", "--from", write_corpus(tmp_path / "corpus", summary)]) == 0
        assert read_all("samsum_narrated")["test"][0].summaries == (summary,)
        (record,) = tfds.as_numpy(tfds.load("forumsum_samsum", split="test", data_dir="tfds"))
        assert record["summaries"].tolist() == [summary.encode()]
    assert len(list(tmp_path.glob("tfds/forumsum_samsum/*/1.0.0"))) == 2


def test_invalid_source_keeps_prepared_data(tmp_path, capsys):
    assert main(["prepare", "samsum", "--from", write_corpus(tmp_path / "corpus")]) == 0
    (tmp_path / "corpus/val.json").write_text('[{"id": "1"}]')
    assert main(["prepare", "samsum", "--from", "corpus"]) == 1
    assert "val.json does not have SAMSum's published format" in capsys.readouterr().err
    assert len(read_all("samsum")["validation"]) == 1


def test_download_checksum_is_verified(builder, archive, monkeypatch, capsys):
    assert main(["prepare", "samsum"]) == 1
    assert f"not {builder.SHA256}" in capsys.readouterr().err
    with pytest.raises(UserError, match=r"Run: forumsum prepare samsum$"):
        open_sources("samsum_annotated")
    monkeypatch.setattr(builder, "SHA256", hashlib.sha256(archive.read_bytes()).hexdigest())
    assert main(["prepare", "samsum"]) == 0
    assert len(read_all("samsum")["train"]) == 31


def test_failed_download_suggests_from_flag(builder, archive, capsys):
    archive.unlink()
    assert main(["prepare", "samsum"]) == 1
    assert "404: File not found. Get the file another way and pass it with --from." in capsys.readouterr().err


def test_data_dir_flag_overrides_variable(archive, tmp_path):
    assert main(["prepare", "samsum", "--from", str(archive), "--tfds_data_dir", "elsewhere"]) == 0
    assert (tmp_path / "elsewhere/forumsum_samsum").is_dir()
    assert not (tmp_path / "tfds").exists()
    assert read_all("samsum")["test"]


def test_narrations_join_builtin_task(archive, tmp_path, caplog):
    importlib.import_module("forumsum.tasks.samsum").Samsum.prepare(str(archive))
    (tmp_path / "told.jsonl").write_text('{"id": "t", "narration": "Ana is late and Bo agrees."}')
    options = ReadOptions(narrations="told.jsonl")
    (source,) = open_sources("samsum_narrated", options)
    assert (source.view, source.narrator) == ("narrated", "given")
    assert next(source.read("test")).narration == ("Ana is late and Bo agrees.",)
    open_sources("samsum", options)
    assert caplog.messages == ["The task samsum ignores --narrations."]


def test_damaged_data_is_reported(archive, tmp_path):
    assert main(["prepare", "samsum", "--from", str(archive)]) == 0
    (shard,) = tmp_path.glob("tfds/**/*train.tfrecord*")
    shard.write_bytes(shard.read_bytes()[:-9])
    with pytest.raises(UserError, match="damaged"):
        read_all("samsum")


def test_real_corpus(shared_data):
    archive = shared_data / "samsum/corpus.7z"
    builder = importlib.import_module("forumsum.tasks.samsum").Samsum
    assert hashlib.sha256(archive.read_bytes()).hexdigest() == builder.SHA256
    builder.prepare(str(archive))
    splits = read_all("samsum")
    assert {split: len(rows) for split, rows in splits.items()} == {"train": 14732, "validation": 818, "test": 819}
    assert [each.id for each in splits["train"] if not each.turns] == ["13828807"]
    # The paper's Table 1.
    assert sum(len(each.turns) for each in splits["train"]) / 14732 == pytest.approx(11.17, abs=0.01)
