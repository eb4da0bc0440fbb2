import pytest
from commands import get_error_message

from forumsum.errors import UserError
from forumsum.sources.layout_check import check_training_layout

NAMES = ["Ann", "Bob"] * 8
ARTICLE = "The council met on Monday. The mayor said: we will build it.\n" + "Work starts in May.\n" * 30
MISREAD = {
    "separator": (" <eot> ".join(f"{name}: we agree" for name in NAMES), "--turn-separator '<eot>'"),
    "one line": (" ".join(f"{name}: we agree." for name in NAMES), "--turn-separator"),
    "dashes": ("\n".join(f"{name} - we agree" for name in NAMES), "'Ann' and 'Bob'"),
    "name lines": ("\n".join(f"{name}\nso we agree on item {index}" for index, name in enumerate(NAMES)), "'Ann'"),
    "numbered": ("\n".join(f"m{index} {name}: we agree" for index, name in enumerate(NAMES)), "--speaker-column"),
}


@pytest.mark.parametrize(("text", "advice"), MISREAD.values(), ids=MISREAD)
def test_unknown_format_warns_and_stops_training(load, caplog, text, advice):
    conversations = load("a.jsonl", [{"dialogue": text}] * 3)
    assert advice in caplog.text
    with pytest.raises(UserError, match=advice):
        check_training_layout("a.jsonl", conversations)
    caplog.clear()
    assert load("a.jsonl", [{"dialogue": text}] * 3, skip_layout_check=True) == conversations
    assert not caplog.text


@pytest.mark.parametrize(("column", "warns"), [("article", False), ("dialogue", True)])
@pytest.mark.parametrize("text", [ARTICLE, " ||||| ".join([ARTICLE.replace("\n", " ")] * 3)], ids=["one", "several"])
def test_documents_train(load, caplog, column, warns, text):
    check_training_layout("a.jsonl", load("a.jsonl", [{column: text}] * 3))
    assert ("--turn-separator" in caplog.text) == warns


def test_few_misread_rows_warn_and_train(load, caplog):
    rows = [{"dialogue": "Ann: hi\nBob: bye"}] * 30 + [{"dialogue": MISREAD["dashes"][0]}]
    check_training_layout("a.jsonl", load("a.jsonl", rows))
    assert "such as '31'" in caplog.text


def test_forum_thread_may_have_new_speaker_in_every_turn(load, caplog):
    rows = [{"site": "a.test", "turns": [[f"user{index}", "hi"] for index in range(30)]}]
    check_training_layout("a.jsonl", load("a.jsonl", rows))
    assert not caplog.text


def test_unknown_speaker_key_names_flag(load, caplog):
    load("a.jsonl", [{"turns": [{"who": name, "text": "we agree on all of this " * 3} for name in NAMES]}])
    assert "--speaker-column" in caplog.text


def test_unused_thread_column_names_flag(load, caplog):
    assert len(load("a.csv", "ticket_id,who,text\n7,Ann,hi\n7,Bob,bye\n")) == 2
    assert "'ticket_id'" in caplog.text and "--thread-column" in caplog.text


@pytest.mark.slow
def test_train_refuses_misread_training_set(write, tiny_bart, tmp_path):
    path = write("a.jsonl", [{"dialogue": f"{MISREAD['one line'][0]} {index}", "summary": "s"} for index in range(5)])
    message = get_error_message("train", "--model", tiny_bart, "--data", path, "--out", tmp_path / "run")
    assert "--skip-layout-check" in message.splitlines()[-1]
