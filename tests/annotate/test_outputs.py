"""What the verbs that write files must never do: replace a file, leave partial output, or expose private text."""

import os

import pytest
from commands import get_error_message, read_file_contents, run_successfully
from projects import Worker, add_domain, finish, writing_project

WRITING_VERBS = ["annotate sheet", "annotate sheet --unanswered", "compare sheet", "annotate release"]


@pytest.fixture(scope="module", autouse=True)
def default_umask():
    original_umask = os.umask(0o022)
    yield
    os.umask(original_umask)


@pytest.fixture(scope="module")
def projects(tmp_path_factory):
    """Each has answers, and items that need one."""
    directory = tmp_path_factory.mktemp("projects")
    work = writing_project(directory, 2, "--size=1")
    finish(work, 5)
    run_successfully("annotate", "add", work, directory / "a.jsonl")
    duel = add_domain(directory, 1)
    Worker(duel, "Ana", "compare").answer_all(4)
    return {"annotate": work, "compare": duel}


@pytest.fixture(params=WRITING_VERBS)
def command(request, projects):
    """The arguments up to the output path."""
    kind, verb, *flags = request.param.split()
    return kind, verb, projects[kind], *flags, "--out"


@pytest.mark.slow
def test_outputs_are_as_private_as_the_database(command, tmp_path):
    run_successfully(*command, tmp_path / "output")
    assert {path.stat().st_mode & 0o077 for path in tmp_path.rglob("*")} == {0}


def test_existing_files_are_never_replaced(command, tmp_path):
    project = command[2]
    (tmp_path / "foreign.csv").write_text("mine")
    (tmp_path / "link.csv").symlink_to(project / "project.sqlite")
    expected = read_file_contents(project) | read_file_contents(tmp_path)
    for output in (*expected, project, tmp_path):
        assert "exists" in get_error_message(*command, output)
    assert read_file_contents(project) | read_file_contents(tmp_path) == expected


def test_sheet_does_not_replace_a_dangling_link(projects, tmp_path):
    (tmp_path / "link.csv").symlink_to(tmp_path / "unmounted/answers.csv")
    assert "exists" in get_error_message("annotate", "sheet", projects["annotate"], "--out", tmp_path / "link.csv")
    assert (tmp_path / "link.csv").is_symlink()


def test_failed_write_leaves_no_output(command, tmp_path, monkeypatch):
    def fail_rename(*arguments):
        raise OSError("No space left on device")

    monkeypatch.setattr(os, "replace", fail_rename)
    assert "No space" in get_error_message(*command, tmp_path / "output")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("kind", ["annotate", "compare"])
def test_only_the_private_database_holds_threads(projects, kind):
    paths = [path for path, content in read_file_contents(projects[kind]).items() if b"The pump hums" in content]
    assert [(path.name, path.stat().st_mode & 0o777) for path in paths] == [("project.sqlite", 0o600)]
