import pytest

from forumsum.conversations.transcript import format_transcript
from forumsum.conversations.types import Conversation, Turn
from forumsum.evaluation.baselines import generate_baselines

THREADS = [
    (Turn("Ana", "is the build red again today"), Turn("Bo", "yes"), Turn("Cy", "why"), Turn("Bo", "my commit")),
    (Turn("Ana", "note: lunch"), Turn("Dee", "I can come at noon")),
    (Turn("Eli", "hi"), Turn("Fay", "the parcel is late"), Turn("Eli", "ok")),
]


@pytest.mark.parametrize("prefix", ["", "summarize: ", "Summarize this dialogue:\n"])
@pytest.mark.parametrize("separator", ["\n", "\r\n", " | "])
def test_t5x_inputs_have_the_baselines_of_their_turns(prefix, separator):
    texts = [prefix + format_transcript(turns).replace("\n", separator) for turns in THREADS]
    actual = generate_baselines([Conversation("", (Turn("", text),)) for text in texts])
    assert actual == generate_baselines([Conversation("", turns) for turns in THREADS])
    assert actual["longest turn"][0] == "Ana: is the build red again today"


@pytest.mark.parametrize("prefix", ["", "summarize: "])
def test_documents_use_sentences_as_turns(prefix):
    text = prefix + "It rained. The river rose over the bank. Roads closed. All is well."
    assert generate_baselines([Conversation("", (Turn("", text),))] * 2) == {
        "lead-3": ["It rained.\nThe river rose over the bank.\nRoads closed."] * 2,
        "longest turn": ["The river rose over the bank."] * 2,
    }


def test_longest_turn_counts_words():
    turns = tuple(map(Turn, "ABCD", ["one", "loooooooooooong", "two words", "and two"]))
    assert generate_baselines([Conversation("1", turns)]) == {
        "lead-3": ["A: one\nB: loooooooooooong\nC: two words"],
        "longest turn": ["C: two words"],
    }
