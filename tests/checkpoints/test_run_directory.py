import shutil
import subprocess
import sys

import pytest
from commands import get_error_message, read_file_contents

from forumsum import UserError
from forumsum.checkpoints.loading import load_model
from forumsum.checkpoints.run_directory import RunDirectory

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("name", ["notes.txt", "data/train.jsonl", "run.json"])
def test_foreign_directory_is_not_modified(train_command, tmp_path, name):
    (tmp_path / name).parent.mkdir(exist_ok=True)
    (tmp_path / name).write_text('{"mine": 1}')
    before = read_file_contents(tmp_path), sorted(tmp_path.rglob("*"))
    for out in (tmp_path, tmp_path / name):
        assert str(out) in get_error_message(*train_command, "--out", out)
    assert (read_file_contents(tmp_path), sorted(tmp_path.rglob("*"))) == before


def test_lock_is_held_until_process_is_killed(train_command, tmp_path):
    script = "import filelock, sys; lock = filelock.FileLock(sys.argv[1]); lock.acquire(); print(flush=True); input()"
    (tmp_path / "data").mkdir()
    command = [sys.executable, "-c", script, tmp_path / ".forumsum.lock"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as first:
        first.stdout.readline()
        assert "Another process is training" in get_error_message(*train_command, "--out", tmp_path)
        assert (tmp_path / "data").exists()
        first.kill()
    with RunDirectory(tmp_path).acquire_lock():
        assert not (tmp_path / "data").exists()


def test_failed_start_leaves_no_files(train_command, tmp_path):
    get_error_message(*train_command, "--out", tmp_path, "--examples=999")
    assert list(tmp_path.iterdir()) == []


def test_unvalidated_run_loads_latest_checkpoint(fitted_run):
    assert load_model(fitted_run).step == 60
    with pytest.raises(UserError, match=r"no checkpoint of step 7\. It has 60"):
        load_model(fitted_run / "checkpoints/7")


def test_damaged_or_newer_run_is_refused(fitted_run, tmp_path):
    copy = shutil.copytree(fitted_run, tmp_path / "run")
    for path in (copy / "checkpoints/60/weights").rglob("d/*"):
        path.write_bytes(path.read_bytes()[:20])
    assert "Cannot read the checkpoint" in get_error_message("export", copy, tmp_path / "out")
    assert not (tmp_path / "out").exists()

    manifest = copy / "run.json"
    manifest.write_text(manifest.read_text().replace('"format": 2', '"format": 99'))
    assert "Upgrade forumsum" in get_error_message("export", copy, tmp_path / "out")
    manifest.write_text("{")
    assert "is damaged" in get_error_message("export", copy, tmp_path / "out")


@pytest.mark.parametrize("root", ["file://runs", "http://127.0.0.1:1"])
def test_unsupported_url_scheme_is_refused(root, train_command, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for flag in ("--out", "--model", "--data"):
        assert "neither a local path nor a gs://" in get_error_message(
            *train_command, "--out", "run", flag, f"{root}/name"
        )
    assert list(tmp_path.iterdir()) == []
