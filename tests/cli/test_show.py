import json

import pytest
from hypothesis import given
from hypothesis import strategies as st
from seqio_sandbox import sandbox, write_chats  # noqa: F401
from tiny import tiny_model, write_tiny_model

from forumsum import Conversation, Turn
from forumsum.cli.main import main
from forumsum.data.source import Source
from forumsum.pipeline.dataset import Dataset
from forumsum.pipeline.inspection.model_inputs import ModelInputInspector, find_truncated_spans
from forumsum.pipeline.inspection.preview import preview_examples
from forumsum.pipeline.token_store import open_store
from forumsum.tokenization.preprocessor import Text
from forumsum.tokenization.truncation import truncate_middle

SHORT = "--gin.TASK_FEATURE_LENGTHS={'inputs': 16, 'targets': 4}"


def show(capsys, *arguments):
    capsys.readouterr()
    assert main(["show", *arguments]) == 0
    return capsys.readouterr().out


def write(path, dialogue, summary="ok"):
    path.write_text(json.dumps({"id": "x", "dialogue": dialogue, "summary": summary}))


def test_examples_as_text_and_as_json_that_can_be_read_again(tmp_path, capsys):
    write_chats(tmp_path / "chats" / "test.jsonl", 5)
    expected = "# c0 (chats, test)\nConversation:\n  Ana: I am late 0\n  Bo: ok\nSummary:\n  late 0\n"
    assert show(capsys, "chats", "-n", "1") == expected
    (tmp_path / "again.jsonl").write_text(show(capsys, "chats", "--json"))
    assert list(Dataset("again.jsonl").sources[0].read("")) == list(Dataset("chats").sources[0].read("test"))[:3]
    assert main(["show", "chats", "-n", "0"]) == 1


def test_text_cannot_steer_the_terminal(tmp_path, capsys):
    text = "[red]é\x07\x9b\u202e" + " and so on" * 20
    write(tmp_path / "a.json", f"Bo: {text}")
    assert "  Bo: [red]é\\u0007\\u009b\\u202e and" in show(capsys, "a.json")
    line = show(capsys, "a.json", "--json").strip()
    assert line.isprintable() and json.loads(line)["turns"][0]["text"] == text


@pytest.mark.parametrize("family", ["bart", "t5", "pegasus"])
def test_the_ids_are_those_that_training_stores(tmp_path, capsys, family):
    write_tiny_model("model", family)
    write(tmp_path / "a.json", "Ana: ok </s>\n李: we ask you\nBo: done on Friday", "李 agrees to it")
    assert main(["cache", "a.json", "--model", "model", "--out", "store", SHORT]) == 0
    stored = open_store("store")[1][0][0]
    row = json.loads(show(capsys, "a.json", "--model", "model", "--json", SHORT))
    assert (row["input_ids"], row["target_ids"], row["input_cut"]) == (stored.inputs, stored.targets, stored.inputs_cut)
    assert row["input_cut_text"] and row["input_pieces"].count("</s>") == 1


def test_pieces_aliases_and_cuts_are_spelt_out(tmp_path, capsys):
    write_tiny_model("t5", "t5")
    write(tmp_path / "a.json", "李: ok☃ ☃ it\nAna: we ask you\nBo: done", "李 agrees to it")
    assert show(capsys, "a.json", "--model", "t5", "--prefix", "", SHORT).splitlines()[1:] == [
        "Aliases:",
        "  Speaker1 = 李",
        "Input:",
        "  Speaker1: ok<unk> <unk> it",
        "  Ana:",
        "  Bo: done",
        "Input pieces (16):",
        "  ▁Speaker 1 : ▁ok <unk> ▁ <unk> ▁it ▁|",
        "  ▁Ana : ▁|",
        "  ▁Bo : ▁done </s>",
        "Cut from the input (3):",
        "  we ask you",
        "Target:",
        "  Speaker1 agrees to",
        "Target pieces (4):",
        "  ▁Speaker 1 ▁agrees ▁to",
        "Cut from the target (2):",
        "  it",
    ]


@given(st.lists(st.booleans(), max_size=40), st.integers(2, 20))
def test_the_gaps_are_what_truncation_took(ends_turn, budget):
    whole = [0 if ends else number for number, ends in enumerate(ends_turn, 1)]
    kept = truncate_middle(whole, 0, budget)
    lost = [id for gap in find_truncated_spans(whole, kept) for id in gap]
    assert len(lost) == len(whole) - len(kept)
    assert list(filter(None, lost)) == [id for id in whole if id and id not in kept]


@pytest.mark.parametrize("with_model", [False, True])
def test_a_mixture_takes_turns_in_each_view_and_reads_little(tmp_path, with_model):
    read = []

    def rows(_):
        for number in range(1000):
            read.append(number)
            yield Conversation(str(number), (Turn("Bo", "I am late"),))

    write(tmp_path / "a.json", "Bo: hi")
    data = Dataset("a.json")
    data.sources = [Source("plain", (), rows), Source("told", (), rows, view="narrated")]
    shown = list(
        preview_examples(data, None, 3, ModelInputInspector(tiny_model("bart"), Text(), Text()) if with_model else None)
    )
    texts = [row["input_text"] if with_model else row["lines"][0] for row in shown]
    assert texts == ["Bo: I am late", "Bo says that Bo is late.", "Bo: I am late"]
    assert len(read) <= (6 if with_model else 3)
