import dataclasses

import pytest
from parity import download_or_skip, refusal
from tiny import tiny_model

from forumsum.conversations.transcript import parse_transcript
from forumsum.conversations.types import Conversation, Turn
from forumsum.tokenization.huggingface import import_model
from forumsum.tokenization.preprocessor import ConversationPreprocessor, Text, decode_summary, report_truncation
from forumsum.tokenization.vocabulary import load_pegasus_tokenizer

MODELS = [
    "bart",
    "t5",
    "pegasus",
    pytest.param("facebook/bart-base", marks=[pytest.mark.slow, pytest.mark.network]),
    pytest.param("google-t5/t5-small", marks=[pytest.mark.slow, pytest.mark.network]),
    pytest.param("pegasus-96k", marks=pytest.mark.slow),
]


@pytest.fixture(scope="module", params=MODELS)
def model(request):
    if "/" in request.param:
        return import_model(download_or_skip(request.param), request.param)
    if request.param == "pegasus-96k":
        path = next((request.getfixturevalue("shared_data") / "pegasus_vocab").glob("*.model"))
        return dataclasses.replace(
            tiny_model("original", vocab_size=96_103), tokenizer=load_pegasus_tokenizer(str(path))
        )
    return tiny_model(request.param)


def encode_example(model, turns, summary=None, **settings):
    turns = parse_transcript(turns) if isinstance(turns, str) else tuple(Turn(*turn) for turn in turns)
    conversation = Conversation("1", turns, () if summary is None else (summary,))
    return ConversationPreprocessor(model, Text(**settings)).encode([conversation])[0]


@pytest.mark.slow
def test_turn_separator_differs_from_space(model):
    two_turns = encode_example(model, "ana: ask\nbo: done").inputs
    assert two_turns.count(model.tokenizer.turn_separator_id) == 1
    assert two_turns != encode_example(model, "ana: ask bo: done").inputs
    assert two_turns != encode_example(model, "ana: ask | bo: done").inputs
    assert two_turns == encode_example(model, "ana: ask\r\nbo: done\r\n").inputs


@pytest.mark.parametrize(
    "text", ["price <s>10</s> <n> <extra_id_0> ok", "<pad><mask> <mask_1> <unk_2> ＜/s＞ ＜n＞ | \r1 \r2 a\nb\u2028c"]
)
def test_text_never_encodes_as_control_token(model, text):
    example = encode_example(model, [("ana", text)], " ".join(text.splitlines()))
    config = model.config
    controls = {*model.tokenizer.control_ids, model.tokenizer.turn_separator_id} - {model.tokenizer.unknown_id}
    for ids in (example.inputs, example.targets):
        assert [i for i in ids if i in controls] == [i for i in (config.bos_id, config.eos_id) if i is not None]
        assert ids[-1] == config.eos_id


def test_unencodable_speakers_round_trip(model):
    summary = "猫 asks 犬, and zőe_7 agrees."
    example = encode_example(model, "猫: ask\n犬: done\nzőe_7: ok\n猫: fine", summary)
    assert example.inputs != encode_example(model, "猫: ask\n犬: done\nzőe_7: ok\n犬: fine").inputs
    assert model.tokenizer.unknown_id not in example.inputs + example.targets
    assert decode_summary(model, example, example.targets, Text()) == summary


def test_truncation_keeps_both_ends_and_is_reported(model, caplog):
    thread = "ana: which day?\n" + "cy: some filler\n" * 200 + "bo: final answer, Friday"
    example = encode_example(model, thread, input_length=64)
    (full_ids,) = model.tokenizer.encode([thread])
    decoded = model.tokenizer.decode(example.inputs).removeprefix("summarize: ")
    assert decoded.startswith("ana: which day?") and decoded.endswith("bo: final answer, Friday")
    assert 63 <= len(example.inputs) <= 64
    unprefixed = encode_example(model, thread, input_length=64, prefix="")
    assert unprefixed.inputs_cut == len(full_ids) - len(
        [i for i in unprefixed.inputs if i not in model.tokenizer.control_ids]
    )
    report_truncation("Input", [0, 900, 100])
    assert "2 of 3 conversations" in caplog.text and "1,000 tokens" in caplog.text


def test_truncated_summary_has_no_eos_and_is_counted(model, caplog):
    summary = "Ana agrees to the plan on Friday."
    full_ids = encode_example(model, "ana: ok", summary).targets
    fits = encode_example(model, "ana: ok", summary, target_length=len(full_ids))
    truncated = encode_example(model, "ana: ok", summary, target_length=len(full_ids) - 1)
    assert (fits.targets, fits.targets_cut, full_ids[-1]) == (full_ids, 0, model.config.eos_id)
    assert (truncated.targets, truncated.targets_cut) == (full_ids[:-1], 1)
    report_truncation("Training", [0, 0], [fits.targets_cut, truncated.targets_cut])
    assert "1 summaries are longer" in caplog.text and "conversations" not in caplog.text


def test_summary_keeps_newlines_if_vocabulary_has_one(model):
    example = encode_example(model, "ana: ok", " Ana  agrees.\r\n\r\nBo is done. ")
    separator = " " if model.config.family == "t5" else "\n"
    assert decode_summary(model, example, example.targets, Text()) == f"Ana agrees.{separator}Bo is done."


@pytest.mark.slow
@pytest.mark.parametrize(
    "text", ["\ud83d", "a\x00b", "\x00", "猫" * 20_000, "\u200b", "\\1 (["], ids=lambda x: ascii(x[:4])
)
def test_unusual_names_and_texts(model, text):
    example = encode_example(model, [("", ""), (text, text), ("bo", "done")], text, input_length=32, prefix="")
    assert len(example.inputs) <= 32
    assert model.tokenizer.decode(example.inputs).endswith("bo: done")


@pytest.mark.parametrize("summary", [None, "", " \n"])
def test_empty_summary_gives_no_targets(summary):
    assert encode_example(tiny_model("bart"), "ana: ok", summary).targets == []


@pytest.mark.parametrize("family", ["bart", "pegasus"])
@pytest.mark.parametrize("side", ["input", "target"])
def test_length_beyond_position_table_is_rejected(family, side):
    message = refusal(ConversationPreprocessor, tiny_model(family), Text(**{f"{side}_length": 1025}))
    assert f"{side} length" in message and "1024 positions" in message


def test_defaults_follow_model():
    assert ConversationPreprocessor(tiny_model("bart", max_positions=100), Text()).text.lengths == (100, 100)
    assert ConversationPreprocessor(tiny_model("t5"), Text(input_length=4000)).text.lengths == (4000, 256)
    assert ConversationPreprocessor(tiny_model("t5"), Text()).prefix == "summarize: "
    assert ConversationPreprocessor(tiny_model("bart"), Text()).prefix == ""


def test_pretokenized_task_needs_prefix_and_has_no_separator():
    model = tiny_model("t5")
    assert "--prefix" in refusal(ConversationPreprocessor, model, Text(own_ids="t5x_task"))
    example = encode_example(model, "ana: ask\nbo: done", own_ids="t5x_task", prefix="")
    assert model.tokenizer.decode(example.inputs) == "ana: ask bo: done"
