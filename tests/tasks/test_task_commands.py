import json

import pytest
from seqio_sandbox import sandbox, write_chats  # noqa: F401

from forumsum.cli.main import main
from forumsum.data.task_discovery import get_builtin_tasks

pytestmark = pytest.mark.slow


def test_tasks_lists_builtin_and_user_tasks(tmp_path, capsys):
    write_chats(tmp_path / "chats.jsonl", 4)
    (tmp_path / "mine.py").write_text("import forumsum\nforumsum.register_task('absent', tfds='no_such_set')")
    assert main(["prepare", "forumsum", "--from", "chats.jsonl"]) == 0
    capsys.readouterr()
    assert main(["tasks", "--json", "--module", "mine"]) == 0
    tasks = {row["name"]: row for row in map(json.loads, capsys.readouterr().out.splitlines())}
    assert [name for name, row in tasks.items() if row["prepared"]] == ["forumsum"]
    assert tasks["forumsum"]["splits"] == {"train": 4}
    assert (list(tasks["bc3"]["splits"]), tasks["bc3"]["licence"]) == (["train", "validation"], "CC BY-SA 3.0")
    assert tasks["mix_public"]["rates"] == {"samsum": 17, "bc3": 3, "convosumm_email": 2}
    # The names that are read from the source without importing it are those that it registers.
    listed = {each for name, row in tasks.items() if name != "absent" for each in (name, *row["variants"])}
    assert listed == set(get_builtin_tasks())
    assert main(["tasks"]) == 0
    assert "forumsum * yes train 4 that of your copy" in " ".join(capsys.readouterr().out.split())


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["samsun"], "Did you mean samsum?"),
        (["chats.jsonl"], "needs no preparing"),
        (["bc3"], "pass a copy with --from PATH. The University of British Columbia"),
        (["bc3", "--from", "absent.zip"], "There is no file or directory absent.zip"),
        (["bc3", "--from", "chats.jsonl"], "not an archive or a directory that contains corpus.xml"),
        (["bc3", "--from", ".", "--id-column", "key"], "fixed layout"),
        (["mix_public"], "Not prepared: bc3, convosumm_email, samsum."),
    ],
)
def test_prepare_errors(tmp_path, capsys, arguments, message):
    write_chats(tmp_path / "chats.jsonl", 1)
    assert main(["prepare", *arguments]) == 1
    assert message in capsys.readouterr().err
