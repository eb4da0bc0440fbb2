import re

import pytest
from hypothesis import given
from hypothesis import strategies as st
from tiny import tiny_tokenizer

from forumsum.tokenization.speaker_aliases import SpeakerNameChecker, apply_aliases, choose_aliases, undo_aliases

NAMES = st.lists(st.text("猫犬őz_7.(\\😀", min_size=1, max_size=4), min_size=1, max_size=12, unique=True)
WORDS = ["hello", "Speaker1", "speaker 2", "SPEAKER3", "loudspeaker", "12", "Speaker"]


@given(NAMES, st.data())
def test_aliases_round_trip(names, data):
    words = data.draw(st.lists(st.sampled_from(names + WORDS)))
    text = ", ".join(words)
    aliases = choose_aliases(names, text)
    assert len(set(aliases.values())) == len(names)
    if not any(name in word for name in names for word in WORDS):
        assert apply_aliases(text, aliases) == ", ".join(aliases.get(word, word) for word in words)
    assert undo_aliases(apply_aliases(text, aliases), aliases) == text


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("@zőe, zőe's and zőe_7", "@Speaker1, Speaker1's and zőe_7"),
        ("azőe zőey", "azőe zőey"),
        ("小猫说猫咪好", "小Speaker2说Speaker3好"),
        ("猫3 猫²", "Speaker2 3 Speaker2 ²"),
    ],
)
def test_only_whole_names_are_replaced(text, expected):
    assert apply_aliases(text, choose_aliases(["zőe", "猫", "猫咪"], text)) == expected


def test_alias_avoids_normalized_text():
    assert choose_aliases(["猫"], "speaker １ and Ｓpeaker2") == {"猫": "Speaker3"}


def test_undo_ignores_case_and_space():
    assert undo_aliases("speaker 1 and Speaker12", {"猫": "Speaker1"}) == "猫 and Speaker12"


def test_no_aliases():
    assert apply_aliases("ana: hi", {}) == "ana: hi"


@pytest.mark.parametrize(("family", "expected"), [("bart", []), ("t5", ["猫", "ｂｏ", "zőe 7"])])
def test_find_unencodable(family, expected):
    speakers = ["ana", "猫", "", " ", "ｂｏ", "Ana  Lee", "猫", "zőe\n7", "<s>", "a|b"]
    assert SpeakerNameChecker(tiny_tokenizer(family)).find_unencodable(speakers) == expected


def test_many_names_get_distinct_aliases():
    names = [chr(0x4E00 + index) for index in range(300)]
    aliases = choose_aliases(names, "")
    replaced = apply_aliases("".join(names), aliases)
    assert len(set(re.findall(r"Speaker\d+", replaced))) == 300
    assert undo_aliases(replaced, aliases) == "".join(names)
