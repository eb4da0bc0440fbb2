import dataclasses
import functools

import pytest
from hypothesis import given
from hypothesis import strategies as st
from tiny import tiny_model

from forumsum import Conversation, Turn, UserError
from forumsum.conversations.transcript import parse_transcript
from forumsum.data.objective import Objective
from forumsum.pipeline.inspection.model_inputs import ModelInputInspector
from forumsum.pipeline.store_writer import iterate_passages
from forumsum.pipeline.transforms.gap_sentences import GapSentenceTransform
from forumsum.tokenization.preprocessor import ConversationPreprocessor, Text
from forumsum.tokenization.tokenizer import Tokenizer

FAMILIES = ("bart", "t5", "pegasus")
CHAT = "Ana: is it done\nBo: it is done on Friday\nAna: ok\nBo: we will ask on Friday"
get_model = functools.cache(tiny_model)


def prepare_passage(turns, family="bart", lengths=(512, 128), **settings):
    """The passage, and a function from the seed, epoch and row to its example."""
    model = get_model(family)
    objective = Objective(**{"kind": "gap-sentences", "unmasked": 0} | settings)
    conversation = Conversation("1", parse_transcript(turns) if isinstance(turns, str) else tuple(turns))
    text = Text(*lengths).resolve(model)
    for passage in iterate_passages("", lambda: iter([conversation]), model, text, objective.passages):
        return passage, functools.partial(GapSentenceTransform(model, text, objective), passage)
    return None, None


def format_example(turns, family="bart", seed=0, **settings):
    _, make_example = prepare_passage(turns, family, **settings)
    example = make_example(seed, 0, 0)
    inspector = ModelInputInspector(get_model(family), Text(), Text())
    return inspector.format_ids(example.inputs), inspector.format_ids(example.targets)


@pytest.mark.parametrize(
    ("family", "prefix", "mask", "sentinel"),
    [
        ("bart", "", "<mask>", ""),
        ("pegasus", "", "<mask_1>", ""),
        ("t5", "summarize: ", "<extra_id_0>", "<extra_id_0> "),
    ],
)
def test_central_line_is_masked_and_speaker_is_kept(family, prefix, mask, sentinel):
    assert format_example(CHAT, family) == (
        prefix + CHAT.replace("it is done on Friday", mask),
        f"{sentinel}it is done on Friday",
    )


@pytest.mark.parametrize(
    ("text", "sentences"),
    [
        ("Ana: Dr. Li left. Why? :)\nBo: no idea", ["Dr. Li left.", "Why? :)", "no idea"]),
        ("猫: 明天开会。你来吗？\n犬: 来。", ["明天开会。", "你来吗？", "来。"]),
        ([Turn("a", "Try:\n  if (x) {\n\tgo();\n  }\nIt works.")], ["Try:", "if (x) {", "go(); }", "It works."]),
        ("A document. It has no speakers.", ["A document.", "It has no speakers."]),
        ("Ana: we will ask you", ["we will", "ask you"]),
        ("明天上午开会", ["明天上", "午开会"]),
    ],
)
def test_sentence_boundaries(text, sentences):
    passage, _ = prepare_passage(text)
    assert [get_model("bart").tokenizer.decode(passage.inputs[s.start : s.end]) for s in passage.sentences] == sentences


def test_turn_objective_with_and_without_narration():
    chat = "Ann: I am late. I will run.\nBob: I will wait.\nAnn: Thanks."
    masked = chat.replace("I am late. I will run.", "<mask>")
    assert format_example(chat, kind="turns", strategy="lead") == (masked, "I am late. I will run.")
    source, target = format_example(chat, kind="turns", strategy="lead", narrated=True)
    assert source == masked
    assert target.startswith("Ann says that Ann is late")
    assert "Bob" not in target


def test_turn_objective_falls_back_to_sentences():
    assert format_example("Ann: I am late. I will run.", kind="turns", strategy="lead") == (
        "Ann: <mask> I will run.",
        "I am late.",
    )
    long = f"Ana: {'we ask. ' * 9}\nBo: {'it is. ' * 9}"
    assert format_example(long, kind="turns", strategy="lead", ratio=0.01, lengths=(512, 16))[1] == "we ask."


def test_speaker_alias_is_shared_by_input_and_target():
    source, target = format_example("猫: we ask 犬\n犬: ok", "pegasus", strategy="lead")
    assert (source, target) == ("Speaker1: <mask_1>\nSpeaker2: ok", "we ask Speaker2")


@pytest.mark.parametrize("family", FAMILIES)
def test_literal_mask_text_is_not_a_mask(family):
    example = prepare_passage("Ana: ok\nBo: <mask> <mask_1> <extra_id_0> <n> </s>", family, strategy="lead")[1](0, 0, 0)
    tokenizer = get_model(family).tokenizer
    assert (
        sum(id in tokenizer.mask_ids for id in example.inputs) == example.inputs.count(tokenizer.turn_separator_id) == 1
    )
    assert tokenizer.decode(example.inputs).endswith("<mask> <mask_1> <extra_id_0> <n> </s>")


@pytest.mark.parametrize("kind", ["gap-sentences", "turns"])
def test_windows_cover_long_thread(kind):
    turns = [Turn(f"u{n}", f"we ask {n}a. it is {n}b. you will {n}c.") for n in range(20)]
    _, make_example = prepare_passage(turns, lengths=(96, 32), kind=kind)
    decode = get_model("bart").tokenizer.decode
    seen = set()
    for example in (make_example(0, epoch, 0) for epoch in range(150)):
        first, last = (int(decode(example.inputs).split("\n")[n].split(":")[0][1:]) for n in (0, -1))
        words = {word for word in decode(example.targets).split() if word[0].isdigit()}
        assert words
        assert all(first <= int(word[:-2]) <= last for word in words)
        assert kind != "turns" or len(words) % 3 == 0
        assert len(example.inputs) + len(example.targets) > 56
        assert example.inputs_cut
        seen |= words | set(decode(example.inputs).split())
    assert seen >= {f"{n}{part}." for n in range(20) for part in "abc"}


def test_masked_long_thread_fills_input():
    _, make_example = prepare_passage([Turn(f"u{n}", f"we ask {n}. it is ok") for n in range(400)])
    assert sum(len(make_example(0, epoch, 0).inputs) >= 500 for epoch in range(50)) > 35


def test_example_depends_on_seed_epoch_and_row():
    _, make_example = prepare_passage("\n".join(f"Ana: we ask {n}" for n in range(40)))
    keys = [(0, 0, 0), (1, 0, 0), (0, 1, 0), (0, 0, 1)]
    assert [make_example(*key) for key in keys] == [make_example(*key) for key in keys[::-1]][::-1]
    assert len({tuple(make_example(*key).inputs) for key in keys}) == 4


def test_unmasked_fraction():
    _, make_example = prepare_passage(CHAT, unmasked=0.1)
    (mask,) = get_model("bart").tokenizer.mask_ids
    assert sum(mask not in make_example(0, 0, row).inputs for row in range(1000)) == pytest.approx(100, abs=25)


def test_t5_sentinels_are_not_exhausted():
    example = prepare_passage([Turn("", "a")] * 400, "t5", (2000, 2000), ratio_floor=1)[1](0, 0, 0)
    assert example.targets[:-1:2] == get_model("t5").tokenizer.mask_ids


WORDS = st.sampled_from(["we", "ask", ". ", "\n", " ", "猫。", "é", "<mask>", "x" * 40, "}", "\u200b", "? "])
TEXTS = st.lists(WORDS, max_size=25).map("".join)


@given(
    st.lists(st.builds(Turn, st.sampled_from(["", "Ana", "猫", "a b" * 20]), TEXTS), min_size=1, max_size=6),
    st.sampled_from(FAMILIES),
    st.sampled_from(
        [{}, {"strategy": "seq"}, {"kind": "turns"}, {"kind": "turns", "narrated": True}, {"unmasked": 0.5}]
    ),
    st.tuples(st.integers(12, 90), st.integers(10, 40)),
)
@pytest.mark.slow
def test_passage_matches_preprocessor_and_examples_fit(turns, family, settings, lengths):
    (passage, make_example) = prepare_passage(turns, family, lengths, **settings)
    model = get_model(family)
    if passage is None:
        assert not any("we" in turn.text for turn in turns)
        return
    unlimited_model = dataclasses.replace(model, config=dataclasses.replace(model.config, max_positions=10**6))
    (untruncated,) = ConversationPreprocessor(unlimited_model, Text(10**6)).encode([passage.conversation])
    assert passage.inputs == untruncated.inputs[family == "bart" : -1]
    for example in (make_example(0, epoch, 0) for epoch in range(4)):
        assert len(example.inputs) <= lengths[0]
        assert 1 + (family == "bart") < len(example.targets) <= lengths[1]
        assert example.inputs[-1] == example.targets[-1] == model.config.eos_id


def test_t5_masking_is_reversible():
    passage, make_example = prepare_passage(
        "\n".join(f"Ana: we ask {n}. it is done" for n in range(9)), "t5", ratio_floor=1
    )
    example = make_example(0, 0, 0)
    masks = get_model("t5").tokenizer.mask_ids
    gaps = {}
    for id in example.targets[:-1]:
        if id in masks:
            gaps[id] = []
        else:
            gaps[list(gaps)[-1]].append(id)
    assert list(gaps) == masks[:8]
    assert [each for id in example.inputs[:-1] for each in gaps.get(id, [id])] == passage.inputs


def test_vocabulary_without_mask():
    def remove_masks(family):
        model = get_model(family)
        return dataclasses.replace(model, tokenizer=Tokenizer(model.tokenizer.serialized.replace("<mask", "<other")))

    assert remove_masks("bart").tokenizer.mask_ids == [3]  # <unk>
    with pytest.raises(UserError, match="has no <mask_1>"):
        GapSentenceTransform(remove_masks("pegasus"), Text(64, 32), Objective())
