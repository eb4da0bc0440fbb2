"""Private text reaches no readable output, and no temporary copy of it outlives a command."""

import os
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest
from commands import run_successfully, write_chats

FILTER = ("collect", "filter", "--word-list=none", "--min-turns=1")


@pytest.fixture(autouse=True)
def _use_default_umask(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    original_umask = os.umask(0o022)
    yield
    assert os.umask(original_umask) == 0o022


def get_file_modes(*roots):
    paths = [path for root in map(Path, roots) for path in (root, *root.rglob("*"))]
    return {path.stat().st_mode & 0o777 for path in paths if path.is_file() and not path.name.startswith(".forumsum.")}


def wait_until(condition, timeout=120):
    deadline = time.monotonic() + timeout
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


@pytest.mark.parametrize("mode", [0o600, 0o640, 0o644])
def test_filter_outputs_have_mode_of_most_private_input(mode):
    write_chats("first.jsonl", range(3))
    write_chats(Path("second.jsonl"), range(3, 6)).chmod(mode)
    run_successfully(*FILTER, "first.jsonl", "second.jsonl", "--out=kept.jsonl", "--rejects=rejects.jsonl")
    assert get_file_modes("kept.jsonl", "rejects.jsonl") == {mode}


@pytest.mark.slow
@pytest.mark.parametrize("mode", [0o600, 0o644])
def test_store_and_vocabulary_have_mode_of_input(tiny_bart, chat_splits, mode):
    shutil.copytree(chat_splits, "chats")
    Path("chats").chmod(0o755)
    for path in Path("chats").iterdir():
        path.chmod(mode if path.stem == "test" else 0o644)
    run_successfully("cache", "chats", "--model", tiny_bart, "--out=store")
    run_successfully("vocab", "store", "--size=462", "--out=chats.model")
    assert get_file_modes("store", "chats.model") == {mode}


@pytest.mark.slow
def test_run_and_derived_outputs_stay_private(train_command, chat_splits):
    shutil.copytree(chat_splits, "chats")
    Path("chats").chmod(0o755)
    Path("chats/train.jsonl").chmod(0o600)
    run_successfully(*train_command, "--data=chats", "--out=run")
    run_successfully("eval", "--model=run", "--data", write_chats("public.jsonl", range(24, 31)), "--out=scores")
    run_successfully("export", "run", "export")
    assert get_file_modes("run", "scores", "export") == {0o600}


@pytest.mark.slow
@pytest.mark.parametrize("signal_number", [signal.SIGTERM, signal.SIGKILL])
@pytest.mark.parametrize("command", ["import", "cache"])
def test_killed_command_leaves_no_partial_output(command, signal_number, tiny_bart):
    """Standard input stays open, so the command blocks with its output incomplete."""
    arguments = ["collect", "import", "-"] if command == "import" else ["cache", "-", "--model", tiny_bart]
    with subprocess.Popen(
        [sys.executable, "-m", "forumsum", *arguments, "--out=out"], stdin=subprocess.PIPE
    ) as process:
        wait_until(lambda: list(Path().glob(".out.*.partial")))
        time.sleep(0.5)
        process.send_signal(signal_number)
        assert process.wait(60) == (143 if signal_number == signal.SIGTERM else -signal.SIGKILL)
    wait_until(lambda: not os.listdir(), timeout=10)


@pytest.mark.slow
@pytest.mark.parametrize("flags", [[], ["--dry-run"]])
def test_killed_resume_leaves_no_copy_of_data(train_command, finished_run, flags):
    script = """
import sys
from forumsum.cli.main import main
from forumsum.training import dry_run, train
train.resolve_config = dry_run.resolve_config = lambda *arguments: (print(flush=True), input())
main(sys.argv[1:])
"""
    shutil.copytree(finished_run, "run")
    shutil.rmtree("run/data")  # With its token stores, a resume would make no copy.
    (temporary_directory := Path("tmp").absolute()).mkdir()
    command = [sys.executable, "-c", script, *train_command, "--out=run", *flags]
    environment = os.environ | {"TMPDIR": str(temporary_directory)}
    with subprocess.Popen(command, env=environment, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        process.stdout.readline()
        assert list(temporary_directory.rglob("*.array_record"))
        process.kill()
    wait_until(lambda: not os.listdir(temporary_directory), timeout=10)


def test_abandoned_temporary_directory_is_removed_and_active_one_is_kept(tmp_path, monkeypatch):
    from forumsum.storage.cleanup import create_temporary_directory

    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    with create_temporary_directory() as active_directory:
        abandoned_directory = shutil.copytree(active_directory.parent, f"{active_directory.parent}-copy")
        with create_temporary_directory():
            assert active_directory.exists() and not os.path.exists(abandoned_directory)
    assert os.listdir() == []
