import string

import pytest
from commands import prepare_train_data, write_rows
from tiny import tiny_tokenizer

pytestmark = pytest.mark.slow

NAMES = [f"{letter}ina" for letter in string.ascii_uppercase]


def read_epochs(tiny_bart, directory, chat, *flags):
    """Each chat's text and summary, as the model reads them in its first three epochs."""
    rows = [chat(a, b) | {"id": f"c{n}"} for n, (a, b) in enumerate(zip(NAMES[::2], NAMES[1::2], strict=True))]
    data = write_rows(directory / "chats.jsonl", rows)
    sampler = prepare_train_data(
        "--model", tiny_bart, "--data", data, "--out", directory / "run", "--validation=none", *flags
    ).sampler
    decode = tiny_tokenizer("bart").decode
    read = [sampler.read(sampler.get_step_indices(epoch, len(rows))) for epoch in range(3)]
    assert read[2] == sampler.read(sampler.get_step_indices(2, len(rows)))
    return [{e.conversation.id: (decode(e.inputs), decode(e.targets)) for e in each} for each in read]


def chat(a, b):
    return {"dialogue": f"{a}: ask {b}, not {b}s\n{b}: ok {a}", "summary": f"{b}'s ok with {a}."}


def test_later_epochs_replace_names_consistently(tiny_bart, tmp_path):
    first, *later = read_epochs(tiny_bart, tmp_path, chat)
    assert first["c0"] == tuple(chat("Aina", "Bina").values())
    for epoch in later:
        text, summary = epoch["c0"]
        a, b = (line.partition(":")[0] for line in text.split("\n"))
        assert len({a, b, "Aina", "Bina"}) == 4
        assert (text, summary) == (f"{a}: ask {b}, not Binas\n{b}: ok {a}", f"{b}'s ok with {a}.")
    assert later[0] != later[1]


@pytest.mark.parametrize(
    "make_row",
    [
        lambda a, b: {"dialogue": f"Customer: ask {a}\nAgent: ok", "summary": "Agent agrees."},
        lambda a, b: {"dialogue": f"{a} Smith: ask\n{b} Jones: ok", "summary": f"{b} agrees."},
        lambda a, b: {"dialogue": f"{a}: ask {b.lower()}\n{b}: ok", "summary": f"{a.upper()} asks."},
    ],
    ids=["roles", "full names", "other spellings"],
)
def test_ambiguous_names_are_kept(tiny_bart, tmp_path, make_row):
    first, *later = read_epochs(tiny_bart, tmp_path, make_row)
    assert later == [first, first]


def test_swap_names_false_disables_augmentation(tiny_bart, tmp_path):
    first, *later = read_epochs(tiny_bart, tmp_path, chat, "--gin.Training.swap_names=False")
    assert later == [first, first]
