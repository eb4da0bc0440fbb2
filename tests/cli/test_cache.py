import pytest
from commands import (
    get_error_message,
    list_example_ids,
    prepare_train_data,
    run_eval_json,
    run_successfully,
    write_chats,
)
from tiny import write_tiny_model

pytestmark = pytest.mark.slow


@pytest.fixture
def store(tiny_bart, chat_splits, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return run_successfully("cache", chat_splits, "--model", tiny_bart, "--out=store", "--gin.Text.input_length=64")


def test_store_matches_its_source(store, tiny_bart, chat_splits, fitted_run):
    assert [line.split()[1:3] for line in store.out.splitlines()] == [
        ["train:", "20"],
        ["validation:", "4"],
        ["test:", "7"],
    ]
    stored, read = (
        prepare_train_data("--model", tiny_bart, "--data", data, "--out=run") for data in ("store", chat_splits)
    )
    assert list(stored.train[0]) == list(read.train[0])
    assert list_example_ids(stored.validation) == list_example_ids(read.validation)
    assert stored.text.input_length == 64
    report = run_eval_json("--model", fitted_run, "--data=store", "--batch-size=4")
    assert (report["count"], report["rouge1"]) == (7, 100)


def test_incompatible_store_is_rejected(store, tiny_bart):
    command = "train", "--data=store", "--out=run"
    error = get_error_message(*command, "--model", write_tiny_model("t5", "t5"))
    assert str(tiny_bart) in error
    assert "not that of t5" in error
    assert "input_length=64, not 32" in get_error_message(*command, "--model", tiny_bart, "--gin.Text.input_length=32")


def test_store_is_written_atomically(store, tiny_bart, tmp_path):
    assert "Give a new one" in get_error_message(
        "cache", write_chats("a.jsonl", [1]), "--model", tiny_bart, "--out=store"
    )
    before = sorted(tmp_path.iterdir())
    assert "nothing" in get_error_message(
        "cache", "a.jsonl", "--model", tiny_bart, "--out=new", "--summary-column=nothing"
    )
    assert sorted(tmp_path.iterdir()) == before
