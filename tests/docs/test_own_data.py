"""Runs the code of docs/own-data.md."""

import shutil

import numpy as np
import pytest
from commands import QUICK, list_checkpoint_steps, read_rows, run_successfully
from docs.pages import find_commands, get_code_blocks
from seqio_sandbox import build_tfds, read_all, sandbox  # noqa: F401

from forumsum.cli.main import main
from forumsum.conversations.views import lines_of
from forumsum.data.catalog import open_sources
from forumsum.data.task_discovery import load_modules

pytestmark = pytest.mark.slow


def get_blocks(language):
    return [text for block_language, text in get_code_blocks("docs/own-data.md") if block_language == language]


@pytest.fixture
def guide_directory(tmp_path, monkeypatch):
    """Writes the guide's module, and all the data that it names, to the working directory."""
    from forumsum.data.seqio.frameworks import tfds

    monkeypatch.delitem(tfds.core.registered._DATASET_REGISTRY, "my_notes", raising=False)
    (tmp_path / "my_tasks.py").write_text("\n".join(get_blocks("python")))
    (tmp_path / "chats.jsonl").write_text(get_blocks("json")[0])
    (tmp_path / "narrations.jsonl").write_text('{"id": "1", "narration": "One."}\n{"id": "2", "narration": "Two."}')
    (tmp_path / "tickets").mkdir()
    for year in (2024, 2025):
        (tmp_path / f"tickets/{year}.csv").write_text(
            f'log,resolution\n"Ana: It broke.\nBo: Fixed.",Fixed in {year}.\n'
        )
    (tmp_path / "minutes").mkdir()
    for number in range(5):
        (tmp_path / f"minutes/{number}.note").write_text("They agree.\n\nAna: Agreed?\nBo: Agreed.")
    shutil.make_archive("notes", "zip", "minutes")
    rows = [{"log": f"Ana: Item {n}?\nBo: Done.", "minutes": f"Item {n} is done."} for n in range(10)]
    build_tfds("my_chats", {"log": np.str_, "minutes": np.str_}, {"train": rows})


def test_registered_tasks(guide_directory):
    import gin

    load_modules([])
    gin.parse_config(get_blocks("gin")[0])
    name = gin.query_parameter("%MIXTURE_OR_TASK_NAME")
    gin.clear_config()
    assert read_all(name)["validation"][0].summaries == ("Fixed in 2025.",)
    assert [conversation.summaries for conversation in read_all("meetings")["validation"]] == [
        ("Item 8 is done.",),
        ("Item 9 is done.",),
    ]

    def get_first_lines(task):
        (source,) = open_sources(task)
        return lines_of(next(source.read("train")), source.view, source.narrator)

    assert get_first_lines("chats") == ["Ana: I'm late.", "Bo: I'll wait."]
    assert get_first_lines("chats_reported_narrated") == ['Ana wrote "I\'m late."', 'Bo wrote "I\'ll wait."']
    assert get_first_lines("chats_retold_narrated") == ["One."]
    assert get_first_lines("t5x_meetings") == ["summarize: Ana: Item 0? Bo: Done."]
    (source,) = open_sources("t5x_meetings")
    predictions = {"validation-1": "Item 8 is done.", "validation-2": "No."}
    assert source.pretokenized.compute_metrics("validation", predictions, 32, 8) == {"exact_match": 50}

    assert main(["prepare", "notes", "--module", "my_tasks", "--from", "notes.zip"]) == 0
    assert [len(rows) for rows in read_all("notes").values()] == [4, 1]
    assert {source.name: source.rate for source in open_sources("mine_narrated")} == {
        "support_narrated": 3,
        "meetings_narrated": 1,
    }


def test_train_commands(guide_directory, tiny_bart):
    for arguments in find_commands("".join(get_blocks("sh"))):
        if arguments[0] == "train":
            run_successfully(*arguments, "--model", tiny_bart, *QUICK, "--gin.TRAIN_STEPS=1")
    assert list_checkpoint_steps("runs/chats") == list_checkpoint_steps("runs/support") == [1]
    assert read_rows("runs/support/validation/metrics.jsonl")[0]["count"] == 1
