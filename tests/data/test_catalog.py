import os
import shutil
import subprocess
import sys
import textwrap

import numpy as np
import pytest
from commands import get_error_message, run_successfully
from seqio_sandbox import build_tfds, read_all, sandbox, tfds_builder, write_chats  # noqa: F401

from forumsum import Conversation, Turn, UserError
from forumsum.cli.main import main
from forumsum.data.catalog import open_sources
from forumsum.data.task_discovery import load_modules
from forumsum.sources.options import ReadOptions


def run_python(code):
    environment = {name: value for name, value in os.environ.items() if not name.startswith("TF_")}
    result = subprocess.run(
        [sys.executable, "-c", textwrap.dedent(code)], capture_output=True, text=True, env=environment
    )
    assert result.returncode == 0, result.stderr
    return result


@pytest.mark.slow
def test_files_and_modules_need_no_tensorflow(tmp_path):
    write_chats(tmp_path / "samsum_mine/train.jsonl", 2)
    (tmp_path / "narrators.py").write_text("import json")
    result = run_python("""
        import sys
        sys.modules["tensorflow"] = None
        from forumsum import UserError
        from forumsum.data.catalog import open_sources, use_tfds_data_dir
        from forumsum.data.task_discovery import load_modules
        use_tfds_data_dir("tfds")
        load_modules(["narrators"])
        (source,) = open_sources("samsum_mine")
        print(source.splits, len(list(source.read("train"))))
        for name in ["bc3_thread_narrated", "samsum_min", "samsum_mine/trian.jsonl", "samsum_min/train.jsonl"]:
            try:
                open_sources(name)
            except UserError as error:
                print(str(error).split("Did you mean ")[1].split("?")[0])
        assert not {"tensorflow_datasets", "seqio"} & set(sys.modules)
    """)
    suggestions = ["bc3_threads_narrated", "samsum_mine", "samsum_mine/train.jsonl", "samsum_mine/train.jsonl"]
    assert result.stdout.splitlines() == ["('train',) 2", *suggestions]


@pytest.mark.slow
def test_task_takes_precedence_over_directory(tmp_path, caplog):
    write_chats(tmp_path / "bc3/train.jsonl", 2)
    with pytest.raises(UserError, match="Run: forumsum prepare bc3 --from PATH"):
        open_sources("bc3")
    assert "Write ./bc3 for that" in caplog.text
    assert len(read_all("./bc3")["train"]) == 2


def test_module_is_imported_once(tmp_path, capsys):
    (tmp_path / "deep").mkdir()
    for path in ("mine.py", "deep/mine.py", "json.py"):
        (tmp_path / path).write_text(f"print({path!r})")
    load_modules(["mine.py", "mine", str(tmp_path / "mine.py"), "deep/mine.py", "deep/mine.py", "./json.py"])
    assert capsys.readouterr().out.split() == ["mine.py", "deep/mine.py", "json.py"]
    assert sys.modules["json"].loads("1") == 1


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("my_task", "no module my_task. Did you mean my_tasks?"),
        ("my_task.py", "Did you mean my_tasks.py?"),
        ("my_tasks", "my_tasks imports not_installed, which is not installed"),
        ("my_tasks.py", "imports not_installed, which is not installed"),
        ("json", "Write --module ./json.py"),
    ],
)
def test_missing_module_is_reported(tmp_path, name, message):
    for path in ("my_tasks.py", "json.py"):
        (tmp_path / path).write_text("import not_installed")
    with pytest.raises(UserError) as caught:
        load_modules([name])
    assert message in str(caught.value)


@pytest.mark.parametrize("name", ["mine", "mine.py"])
@pytest.mark.parametrize(
    ("code", "message"),
    [
        ("import json\njson.loads('{')", r"mine\.py, line 2: JSONDecodeError: Expecting"),
        ("x = 1\nx = = 2", r"SyntaxError: invalid syntax \(mine\.py, line 2\)"),
    ],
)
def test_module_error_names_its_line(tmp_path, name, code, message):
    (tmp_path / "mine.py").write_text(code)
    with pytest.raises(UserError, match=message):
        load_modules([name])


@pytest.mark.parametrize("file_format", ["tfrecord", "array_record", "parquet"])
@pytest.mark.slow
def test_tfds_nested_turns_and_media(file_format):
    from forumsum.data.seqio.frameworks import tfds

    turn = {"who": tfds.features.ClassLabel(names=["agent", "caller"]), "text": tfds.features.Text()}
    features = {"id": np.int64, "turns": tfds.features.Sequence(turn), "gist": np.str_, "photo": tfds.features.Image()}
    turns = [{"who": "caller", "text": "Où ?"}, {"who": "agent", "text": "Here."}]
    row = {"id": 7, "turns": turns, "gist": "Asked.", "photo": np.zeros((1, 1, 3), np.uint8)}
    build_tfds("calls", features, {"train": [row], "dev": [row]}, file_format=file_format)
    (source,) = open_sources("tfds:calls", ReadOptions(summary_column="gist", speaker_column="who"))
    assert source.splits == ("train", "validation")
    expected = Conversation("7", (Turn("caller", "Où ?"), Turn("agent", "Here.")), ("Asked.",))
    assert list(source.read("validation")) == [expected]
    with pytest.raises(UserError, match=r"no split 'test'. It has train, validation"):
        source.read("test")


@pytest.mark.slow
def test_tfds_is_built_only_on_request(monkeypatch, capsys):
    from forumsum.data.seqio.frameworks import tfds

    builder = tfds_builder("my_memos", {"text": np.str_}, {"train": [{"text": "Ana: hi\nBo: hello"}]})
    monkeypatch.setitem(tfds.core.registered._DATASET_REGISTRY, "my_memos", builder)
    with pytest.raises(UserError, match=r"^TFDS has no data set my_memo,.*Did you mean my_memos\?.*$"):
        open_sources("tfds:my_memo")
    with pytest.raises(UserError, match="Run: forumsum prepare tfds:my_memos"):
        open_sources("tfds:my_memos")
    assert main(["prepare", "tfds:my_memos"]) == 0
    notice = f"Building {os.getcwd()}/tfds/my_memos/1.0.0\n"
    assert capsys.readouterr() == ("tfds:my_memos is prepared: 1 train\n", notice)
    assert len(read_all("tfds:my_memos")["train"][0].turns) == 2


@pytest.mark.parametrize(
    ("file", "message"), [("*tfrecord-0*", "cannot read .*memos/1.0.0"), ("dataset_info.json", "cannot open memos")]
)
@pytest.mark.slow
def test_truncated_tfds_file_is_reported(tmp_path, file, message):
    build_tfds("memos", {"text": np.str_}, {"train": [{"text": "Ana: hi"}]})
    (path,) = tmp_path.rglob(file)
    path.write_bytes(path.read_bytes()[:20])
    with pytest.raises(UserError, match=message):
        read_all("tfds:memos")


@pytest.fixture
def builder(monkeypatch):
    """The class behind tfds:memos, which is not built yet."""
    from forumsum.data.seqio.frameworks import tfds

    builder = tfds_builder("memos", {"text": np.str_}, {"train": [{"text": "Ana: hi"}]})
    monkeypatch.setitem(tfds.core.registered._DATASET_REGISTRY, "memos", builder)
    return builder


@pytest.mark.slow
def test_incomplete_build_is_detected(builder, tmp_path):
    (tmp_path / "tfds/memos/1.0.0").mkdir(parents=True)
    assert "is incomplete" in get_error_message("prepare", "tfds:memos")
    write_chats(tmp_path / "chats.jsonl", 2)
    for _ in range(2):
        assert run_successfully("prepare", "forumsum", "--from", "chats.jsonl").out.endswith(": 2 train\n")
        for path in list(tmp_path.glob("tfds/forumsum_forumsum/*/1.0.0/*")):
            path.unlink()


@pytest.mark.slow
def test_manual_downloads_use_tfds_directory(builder, tmp_path):
    builder.MANUAL_DOWNLOAD_INSTRUCTIONS = "Ask for memos.txt."
    assert "Ask for memos.txt" in get_error_message("prepare", "tfds:memos")
    write_chats(tmp_path / "tfds/downloads/manual/memos.txt", 1)
    run_successfully("prepare", "tfds:memos")


@pytest.mark.slow
def test_failed_build_gives_short_error(builder):
    from tensorflow_datasets.core.download.download_manager import NonMatchingChecksumError

    def download(self, dl_manager):
        raise NonMatchingChecksumError("memos.zip has changed")

    builder._split_generators = download
    assert "memos.zip has changed" in get_error_message("prepare", "tfds:memos")
    assert "the command that reads it" in get_error_message("prepare", "tfds:memos", "--summary-column", "gist")


@pytest.mark.slow
def test_user_import_of_seqio_is_configured_and_quiet(tmp_path):
    write_chats(tmp_path / "chats.jsonl", 2)
    (tmp_path / "mine.py").write_text("import seqio\nimport tensorflow as tf\nimport tensorflow_datasets as tfds")
    result = run_python("""
        from unittest import mock
        from forumsum.data.catalog import open_sources, use_tfds_data_dir
        from forumsum.data.task_discovery import load_modules
        use_tfds_data_dir("chosen")
        load_modules(["mine"])
        from mine import seqio, tf, tfds
        with mock.patch.object(tfds.core.community, "community_register") as index:
            tfds.list_builders()
        assert not index.called
        assert [device.device_type for device in tf.config.get_visible_devices()] == ["CPU"]
        assert tfds.core.constants.DATA_DIR.endswith("chosen")
        assert seqio.TfdsDataSource("any:1.0.0", "other").tfds_dataset.data_dir.endswith("chosen")
        from forumsum.tasks.forumsum import Forumsum
        Forumsum.prepare("chats.jsonl")
        assert len(list(open_sources("forumsum")[0].read("train"))) == 2
        assert seqio.mixing_rate_num_examples(seqio.get_mixture_or_task("forumsum")) == 2
    """)
    assert (result.stdout, result.stderr) == ("", "")


@pytest.mark.slow
def test_accelerators_are_hidden_from_tensorflow(tmp_path):
    # A stand-in for TensorFlow, since most test machines have no accelerator.
    (tmp_path / "tensorflow.py").write_text(
        "import os\nfrom unittest.mock import Mock\nconfig = Mock()\nget_logger = Mock()\nenviron = dict(os.environ)"
    )
    (tmp_path / "mine.py").write_text("import sys, tensorflow\nprint('my own message', file=sys.stderr)")
    result = run_python("""
        from forumsum.data.task_discovery import load_modules
        load_modules(["mine"])
        from tensorflow import config, environ
        assert int(environ["TF_MIN_GPU_MULTIPROCESSOR_COUNT"]) > 10_000
        assert environ["TF_CPP_MIN_LOG_LEVEL"] == "3"
        config.set_visible_devices.assert_any_call([], "GPU")
        config.set_visible_devices.assert_any_call([], "TPU")
    """)
    assert result.stderr == "my own message\n"


def test_module_without_tensorflow_keeps_jax_log_level(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "tensorflow", None)
    monkeypatch.setenv("TF_CPP_MIN_LOG_LEVEL", "1")
    (tmp_path / "mine.py").touch()
    load_modules(["mine"])
    assert os.environ["TF_CPP_MIN_LOG_LEVEL"] == "1"


@pytest.mark.slow
def test_tfds_makes_no_bucket_lookup(tmp_path, monkeypatch):
    """forumsum relies on TFDS's default here, so this must fail if a release changes that default."""
    from forumsum.data.seqio.frameworks import seqio, tfds
    from forumsum.tasks.forumsum import Forumsum

    def use_tfds(directory):
        build_tfds("memos", {"text": np.str_}, {"train": [{"text": "hi"}]}, directory)
        seqio.TfdsDataSource("memos:1.0.0", directory).get_dataset("train", shuffle=False)
        Forumsum.prepare("chats.jsonl")

    write_chats(tmp_path / "chats.jsonl", 1)
    lookups = []
    gcs_utils = tfds.core.utils.gcs_utils
    monkeypatch.setattr(gcs_utils, "GCS_ROOT_DIR", str(tmp_path / "bucket"))
    monkeypatch.setattr(gcs_utils, "exists", lookups.append)
    use_tfds("default")
    assert not lookups
    monkeypatch.setattr(gcs_utils, "_is_gcs_disabled", False)  # Shows that the mock would record a lookup.
    use_tfds("enabled")
    assert lookups


@pytest.mark.slow
def test_source_hash_detects_rebuilt_tfds_data(tmp_path):
    def build_and_hash(text):
        shutil.rmtree(tmp_path / "tfds", ignore_errors=True)
        build_tfds("memos", {"text": np.str_}, {"train": [{"text": text}]})
        (source,) = open_sources("tfds:memos")
        assert source.compute_hash("train") == source.compute_hash("train") is not None
        return source.compute_hash("train")

    assert build_and_hash("Ana: hi") != build_and_hash("Ana: ho")


@pytest.mark.slow
def test_source_hash_detects_newly_prepared_data(tmp_path):
    hashes = []
    for prefix in "aba":
        write_chats(tmp_path / "chats.jsonl", 2, prefix)
        run_successfully("prepare", "forumsum", "--from", "chats.jsonl")
        hashes.append(open_sources("forumsum")[0].compute_hash("train"))
    assert hashes[0] == hashes[2] != hashes[1]
