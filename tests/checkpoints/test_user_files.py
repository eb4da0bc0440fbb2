"""Commands neither remove nor overwrite a file that they did not write, and leave no mixed results."""

import errno
import os
import resource
import shutil
import signal
from pathlib import Path

import pytest
from commands import get_error_message, read_file_contents, read_rows, run, run_successfully, write_chats
from etils import epath

from forumsum.cli.main import main

FILTER = ("collect", "filter", "--word-list=none")


@pytest.fixture(autouse=True)
def _change_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(params=["resolve_config", "run_steps"])
def killed_run(request, train_command):
    """The directory that SIGKILL leaves before, or after, the run writes its manifest."""

    def take_snapshot(*arguments, **keywords):
        shutil.copytree("original", "project")
        raise SystemExit(137)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(f"forumsum.training.train.{request.param}", take_snapshot)
        assert run(*train_command, "--out=original").status == 137
    return Path("project")


@pytest.mark.slow
@pytest.mark.parametrize("has_journal", [True, False])  # Version 0.3.0 wrote none.
def test_restart_removes_only_files_of_killed_run(killed_run, train_command, has_journal):
    if not has_journal:
        (killed_run / ".forumsum.journal").unlink(missing_ok=True)
    names = "data/mine.jsonl", "data/train/notes.jsonl", "validation/mine.jsonl", "tensorboard/notes", "config.gin"
    expected = {path: write_chats(path, range(20)).read_bytes() for path in (killed_run / name for name in names)}
    command = *train_command, "--out=project", "--data=project/data/mine.jsonl"
    for _ in range(2):
        assert "TRAIN_EXAMPLES" in get_error_message(*command, "--examples=999")
        assert read_file_contents(killed_run) == expected | {killed_run / ".forumsum.journal": b""}


@pytest.mark.slow
def test_restart_refuses_to_overwrite_user_file(killed_run, train_command):
    write_chats(killed_run / "subset.jsonl", range(20))
    expected = read_file_contents(killed_run)
    assert "subset.jsonl" in get_error_message(*train_command, "--out=project", "--examples=5")
    assert read_file_contents(killed_run) == expected


@pytest.mark.slow
def test_restart_refuses_to_write_into_input_directory(killed_run, train_command):
    write_chats(killed_run / "data/train.jsonl", range(20))
    expected = read_file_contents(killed_run)
    assert "project/data" in get_error_message(*train_command, "--out=project", "--data=project/data")
    assert read_file_contents(killed_run) == expected


@pytest.mark.slow
def test_resume_keeps_edited_config(finished_run):
    shutil.copytree(finished_run, "run")
    edited_config = Path("run/config.gin").read_text() + "# My notes.\nTRAIN_STEPS = 7\n"
    Path("run/config.gin").write_text(edited_config)
    run_successfully("train", "--gin_file=run/config.gin", "--out=run")
    assert Path("run/config.1.gin").read_text() == edited_config


@pytest.mark.parametrize("flags", [["--out=mine.jsonl"], ["--out=kept.jsonl", "--rejects=mine.jsonl"]])
def test_filter_refuses_foreign_file(flags):
    write_chats("input.jsonl", range(3))
    write_chats("mine.jsonl", range(3, 6))
    expected = read_file_contents(".")
    assert "mine.jsonl" in get_error_message(*FILTER, "input.jsonl", *flags)
    assert read_file_contents(".") == expected


@pytest.mark.parametrize("name", ["kept.jsonl", "kept.jsonl.gz"])
def test_filter_replaces_own_output_and_keeps_its_mode(name):
    run_successfully(*FILTER, write_chats("first.jsonl", [1]), "--min-turns=1", "--out", name)
    Path(name).chmod(0o600)
    run_successfully(*FILTER, write_chats("second.jsonl", [2]), "--min-turns=1", "--out", name)
    assert Path(name).stat().st_mode & 0o777 == 0o600
    run_successfully(*FILTER, name, "--min-turns=1", "--out=copy.jsonl")
    assert [row["id"] for row in read_rows("copy.jsonl")] == ["c2"]


def test_failed_filter_keeps_both_earlier_outputs(monkeypatch):
    command = *FILTER, write_chats("input.jsonl", range(3)), "--out=kept.jsonl", "--rejects=rejects.jsonl"
    run_successfully(*command)
    expected = read_file_contents(".")
    replace = os.replace

    def fail_for_kept_file(source, destination):
        if str(source).endswith(".partial") and Path(destination).name == "kept.jsonl":
            raise OSError(errno.EIO, "Input/output error")
        replace(source, destination)

    monkeypatch.setattr(os, "replace", fail_for_kept_file)
    assert "Input/output error" in get_error_message(*command, "--min-turns=1")
    assert read_file_contents(".") == expected


def test_signal_during_replacement_is_delivered_after_it(monkeypatch):
    from forumsum.storage.atomic import replace_files
    from forumsum.storage.cleanup import exit_on_termination

    paths = [epath.Path("a"), epath.Path("b")]
    replace_files(dict.fromkeys([*paths, epath.Path("c")], b"old"))
    replace = os.replace
    monkeypatch.setattr(os, "replace", lambda *paths: replace(*paths) or signal.raise_signal(signal.SIGTERM))
    with pytest.raises(SystemExit), exit_on_termination():
        replace_files(dict.fromkeys(paths, b"new"), obsolete=[epath.Path("c")])
    assert read_file_contents(".") == {Path("a"): b"new", Path("b"): b"new"}


@pytest.mark.slow
def test_cache_refuses_output_inside_input_directory(tiny_bart):
    write_chats("chats/a.jsonl", range(3))
    assert "is an input" in get_error_message("cache", "chats", "--model", tiny_bart, "--out=chats/store")


def test_summarize_refuses_to_append_to_its_input(monkeypatch, capsys):
    write_chats("chats.jsonl", range(3))
    with open("chats.jsonl", "a") as stdout, monkeypatch.context() as patch:
        patch.setattr("sys.stdout", stdout)
        assert main(["summarize", "--model=./missing", "chats.jsonl"]) == 1
    assert "redirected to the input chats.jsonl" in capsys.readouterr().err


@pytest.mark.slow
def test_export_reports_failed_write(tiny_bart, monkeypatch):
    import safetensors.numpy

    save_file = safetensors.numpy.save_file

    def save_with_size_limit(*arguments, **keywords):
        limits = resource.getrlimit(resource.RLIMIT_FSIZE)
        resource.setrlimit(resource.RLIMIT_FSIZE, (1000, limits[1]))
        try:
            save_file(*arguments, **keywords)
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, limits)

    monkeypatch.setattr(safetensors.numpy, "save_file", save_with_size_limit)
    assert "model.safetensors" in get_error_message("export", tiny_bart, "out")
    assert os.listdir() == []
