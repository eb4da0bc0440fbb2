import re

import pytest
from hypothesis import given
from hypothesis import strategies as st
from tiny import tiny_model

from forumsum import Conversation, Turn
from forumsum.tokenization.preprocessor import ConversationPreprocessor, Text

FAMILIES = "bart", "t5", "pegasus"
MODELS = {family: tiny_model(family) for family in FAMILIES}


def get_chunk_lines(family, turns, length, **text):
    preprocessor = ConversationPreprocessor(MODELS[family], Text(length, **text))
    chunks = preprocessor.encode_chunks(Conversation("1", tuple(Turn(*turn) for turn in turns)))
    assert all(len(chunk) <= length and chunk[-1] == MODELS[family].config.eos_id for chunk in chunks)
    return [preprocessor.tokenizer.decode(chunk).replace(" | ", "\n").split("\n") for chunk in chunks]


@pytest.mark.parametrize("family", FAMILIES)
@given(sizes=st.lists(st.integers(1, 60), min_size=1, max_size=12), length=st.integers(48, 150))
def test_chunks_contain_each_word_once_in_order(family, sizes, length):
    numbers = iter(range(1000))
    turns = [(["Ana", "Bo"][n % 2], " ".join(str(next(numbers)) for _ in range(size))) for n, size in enumerate(sizes)]
    chunks = get_chunk_lines(family, turns, length)
    assert len({chunk[0] for chunk in chunks}) == 1
    lines = [chunks[0][0].removeprefix("summarize: "), *(line for chunk in chunks for line in chunk[1:])]
    actual_words = [(name, word) for line in lines for name, _, text in [line.partition(":")] for word in text.split()]
    assert actual_words == [(name, word) for name, text in turns for word in text.split()]


def test_chunks_are_balanced_and_keep_short_turns_whole():
    turns = [("Ana", "ask"), *(("Bo", f"it is {n:02}") for n in range(12))]
    chunks = get_chunk_lines("bart", turns, 110)
    assert [line for chunk in chunks for line in chunk[1:]] == [f"{name}: {text}" for name, text in turns[1:]]
    assert [(chunk[0], len(chunk)) for chunk in chunks] == [("Ana: ask", 7)] * 2


def test_long_turn_is_split_at_sentence_boundary():
    chunks = get_chunk_lines("bart", [("Ana", "ask"), ("Bo", "it is done for you. " * 30)], 40)
    assert all(re.fullmatch(r"Bo:( it is done for you\.)+", line) for chunk in chunks for line in chunk[1:])


def test_text_without_spaces_is_split():
    chunks = get_chunk_lines("bart", [("", "0123456789" * 50)], 64, prefix="ask: ")
    assert chunks[0][0] + "".join(line for chunk in chunks for line in chunk[1:]) == "ask: " + "0123456789" * 50


def test_blank_turns_give_one_chunk():
    assert get_chunk_lines("bart", [("", "")] * 200, 64) == [[""]]
