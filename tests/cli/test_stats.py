import json
import tracemalloc

import matplotlib
import pytest
from hypothesis import given
from hypothesis import strategies as st
from seqio_sandbox import sandbox  # noqa: F401
from tiny import write_tiny_model

from forumsum import Conversation, Turn
from forumsum.cli.main import main
from forumsum.data.source import Source
from forumsum.pipeline.dataset import Dataset
from forumsum.pipeline.inspection.duplicates import DuplicateFinder
from forumsum.pipeline.inspection.statistics import DatasetStatistics


def write(path, *rows):
    path.parent.mkdir(exist_ok=True)
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))


def stats(capsys, *arguments):
    capsys.readouterr()
    assert main(["stats", *arguments, "--json"]) == 0
    return json.loads(capsys.readouterr().out)


def chat(id, text):
    return Conversation(id, (Turn("Bo", text),) if text else ())


@pytest.fixture
def chats(tmp_path):
    for split, texts in {"train": ["Bo: a b", "Bo: c", "bo:  A b"], "test": ["Bo: d\nAna: e", "Bo: c"]}.items():
        rows = ({"id": f"{split}{n}", "dialogue": text, "summary": "x y"} for n, text in enumerate(texts))
        write(tmp_path / "chats" / f"{split}.jsonl", *rows)


def test_all_splits_or_one_and_a_list_for_several(chats, capsys):
    whole = stats(capsys, "chats")
    assert [whole[key] for key in ("examples", "input_words", "turns", "speakers")] == [5, 2.8, 1.2, 1.2]
    assert whole["duplicates"] == [
        {"split": "train", "also_in": "train", "count": 1, "ids": [["train2", "train0"]]},
        {"split": "test", "also_in": "train", "count": 1, "ids": [["test1", "train1"]]},
    ]
    several = stats(capsys, "chats", "chats/train.jsonl", "--split", "test")
    assert [(each["split"], each["examples"]) for each in several] == [("test", 2), (None, 3)]


def test_the_table_has_a_column_for_each(chats, capsys):
    assert main(["stats", "chats", "chats/test.jsonl"]) == 0
    lines = [" ".join(line.split()) for line in capsys.readouterr().out.splitlines()]
    assert lines[:5] == [
        "chats chats/test.jsonl",
        "Examples 5 2",
        "train 3 -",
        "test 2 -",
        "Input words, mean 2.80 3.00",
    ]
    assert "In test and also in train: 1 (test1 = train1)" in lines


@given(st.lists(st.lists(st.sampled_from("abcde"), max_size=6), max_size=3))
def test_duplicates_agree_with_brute_force(splits):
    duplicates, expected = DuplicateFinder(), {}
    for later, texts in enumerate(splits):
        for row, text in enumerate(texts):
            duplicates.add(str(later), f"é{row}", chat("", text))
            for earlier, others in enumerate([*splits[:later], texts[:row]]):
                if text in others:
                    expected.setdefault((str(later), str(earlier)), []).append((f"é{row}", f"é{others.index(text)}"))
    found = {(each.split, each.also_in): (each.count, each.ids) for each in duplicates.overlaps()}
    assert found == {pair: (len(ids), ids[:5]) for pair, ids in expected.items()}


def test_a_mixture_with_an_undivided_file_and_a_narrated_task(chats):
    data = Dataset("chats")
    told = Conversation("1", (Turn("Bo", "hi"),), narration=("Bo gives a warm greeting.",))
    data.sources = [
        Source("told", ("test",), lambda _: iter([told]), view="narrated"),
        Source("file", (), lambda _: iter([chat("1", "hi"), chat("2", ""), chat("3", "")])),
    ]
    report = DatasetStatistics(data).as_dict()
    assert (report["splits"], report["total_input_words"], report["empty"]) == ({"train": 3, "test": 1}, 7, 2)
    assert [each["ids"] for each in report["duplicates"]] == [[("told/1", "file/1")]]


def test_a_row_costs_a_few_bytes(chats):
    data, rows = Dataset("chats"), 5_000
    texts = (f"{n % 100} {n // 100} {'long' * 100}" for n in range(rows))
    data.sources = [Source("many", (), lambda _: (chat(f"id{n}", text) for n, text in enumerate(texts)))]
    tracemalloc.start()
    survey = DatasetStatistics(data)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert survey.statistics.examples == rows
    assert peak < 60 * rows


def test_what_a_model_cuts_and_cannot_spell_in_a_file_and_in_its_store(tmp_path, capsys):
    write_tiny_model("t5", "t5")
    rows = [
        {"dialogue": "Ana: ok ☃\n李: ok", "summary": "ok ☃"},  # 13 tokens, with the prefix and Speaker1.
        {"dialogue": "Bo:" + " ok" * 20, "summary": "ok " * 9},  # 25 tokens.
    ]
    write(tmp_path / "a.jsonl", *rows)
    flags = "--model", "t5", "--gin.TASK_FEATURE_LENGTHS={'inputs': 16, 'targets': 8}"
    report = stats(capsys, "a.jsonl", *flags)
    assert {name: (each["count"], each["of"]) for name, each in report["model"].items() if isinstance(each, dict)} == {
        "cut_input_tokens": (9, 38),
        "cut_conversations": (1, 2),
        "cut_summaries": (1, 2),
        "unknown_input_tokens": (1, 29),
        "unknown_target_tokens": (1, 12),
        "aliased_speakers": (1, 3),
    }
    assert main(["cache", "a.jsonl", "--out", "store", *flags]) == 0
    assert stats(capsys, "store", *flags) == report | {"data": "store"}
    assert main(["stats", "a.jsonl", *flags]) == 0
    assert "23.68% (9)" in capsys.readouterr().out


@pytest.mark.slow
def test_names_stay_text(tmp_path, capsys):
    name = "_[bold]$^$:smile:.jsonl"
    write(tmp_path / name, *({"dialogue": f"Bo: {n}", "site": f"[red]\x1b\x9b{n}"} for n in range(52)))
    with matplotlib.rc_context({"svg.fonttype": "none"}):
        assert main(["stats", name, "--figure", "lengths.svg"]) == 0
    out = capsys.readouterr().out
    assert out.split()[0] == name
    assert "1  [red]\\u001b\\u009b0\n" in out and "2  (2 more" in out
    assert f">{name}</text>" in (tmp_path / "lengths.svg").read_text()
    assert stats(capsys, name)["sites"]["[red]\x1b\x9b51"] == 1


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--split dev", "It has train, test."),
        ("--figure a.doc", "ends in .pdf"),
        ("--figure none/a.png", "no folder none"),
        ("--prefix x", "Give --model"),
    ],
)
def test_mistakes(chats, capsys, arguments, message):
    assert main(["stats", "chats", *arguments.split()]) == 1
    out, err = capsys.readouterr()
    assert message in err and not out


@pytest.mark.slow
def test_samsum_gives_the_figures_of_the_paper(shared_data, capsys):
    assert main(["prepare", "samsum", "--from", str(shared_data / "samsum")]) == 0
    train, whole = stats(capsys, "samsum", "--split", "train"), stats(capsys, "samsum")
    assert [train[key] for key in ("input_words", "turns", "speakers")] == pytest.approx([93.79, 11.17, 2.40], abs=0.01)
    assert (whole["examples"], round(whole["target_words"], 2), whole["empty_ids"]) == (16369, 20.30, ["13828807"])
    shared = {each["split"]: each["count"] for each in whole["duplicates"] if each["also_in"] == "train"}
    assert (shared["validation"], shared["test"]) == (47, 42)
