import random
import time
import tracemalloc

import numpy as np
import pytest
from commands import list_example_ids, prepare_train_data, write_rows

from forumsum.conversations.types import Conversation, Turn
from forumsum.data.hashing import hash_text
from forumsum.pipeline.near_duplicates import build_training_record, mark_duplicates, merge_duplicate_hashes
from forumsum.text.signatures import compute_signatures

REPLY = Turn("Zoe", "thanks a lot everyone, I will look at all of this again tomorrow morning")
TEMPLATE = Turn("Agent", "hello and thank you for contacting our support team, how may I help you today")


def make_conversation(seed, turn_count=3, speakers=("Ana", "Bo")):
    """Each turn addresses the other speaker by name."""
    rng = random.Random(seed)
    turns = []
    for index in range(turn_count):
        words = " ".join(f"w{rng.randrange(500)}" for _ in range(8))
        turns.append(Turn(speakers[index % 2], f"{speakers[1 - index % 2]}, {words}"))
    return Conversation(str(seed), tuple(turns))


def append_turns(conversation, *turns):
    return Conversation(conversation.id, (*conversation.turns, *turns))


def format_transcript(conversation):
    return "\n".join(f"{turn.speaker}: {turn.text}" for turn in conversation.turns)


def hash_all(conversations):
    return np.array([hash_text(conversation) for conversation in conversations], np.uint64)


def record_all(conversations):
    return build_training_record(hash_all(conversations), conversations)


VARIANTS = {
    "exact copy": make_conversation,
    "one more reply": lambda seed: append_turns(make_conversation(seed), REPLY),
    "many more replies": lambda seed: append_turns(make_conversation(seed), *make_conversation(seed + 1000, 30).turns),
    "one reply fewer": lambda seed: make_conversation(seed, 2),
    "pseudonyms": lambda seed: make_conversation(seed, speakers=("Speaker 1", "Speaker 2")),
    "pseudonyms and a reply": lambda seed: append_turns(make_conversation(seed, speakers=("Cy", "Di")), REPLY),
    "one transcript turn": lambda seed: Conversation("", (Turn("", format_transcript(make_conversation(seed))),)),
}


@pytest.mark.parametrize("variant", VARIANTS)
def test_variant_is_duplicate_only_of_its_original(variant, monkeypatch):
    monkeypatch.setattr("forumsum.pipeline.near_duplicates._BATCH_WORDS", 100)
    record = record_all([make_conversation(seed) for seed in range(0, 100, 2)])
    mask = mark_duplicates([VARIANTS[variant](seed) for seed in range(100)], record)
    assert mask.tolist() == [True, False] * 50


def test_edited_word_in_long_conversation_is_duplicate():
    originals = [make_conversation(seed, 12) for seed in range(50)]
    edited = [Conversation("", (Turn("Ana", f"hi {each.turns[0].text}"), *each.turns[1:])) for each in originals]
    assert mark_duplicates(edited, record_all(originals)).all()


def test_shared_opening_is_not_duplicate():
    chats = [Conversation("", (TEMPLATE, *make_conversation(seed, 2).turns)) for seed in range(400)]
    assert not mark_duplicates(chats[:200], record_all(chats[200:])).any()


def test_conversations_without_words_match_only_exactly():
    record = record_all([Conversation("", (Turn("Ana", "..."),))])
    queries = [Conversation("", (Turn("Ana", text),)) for text in ("...", "?!")]
    assert mark_duplicates(queries, record).tolist() == [True, False]
    assert mark_duplicates([], record).tolist() == []


def test_prefix_signature_equals_signature_of_prefix_alone():
    segments = [turn.text.encode().split() for turn in make_conversation(0, 4).turns]
    batched = compute_signatures([[[b"unrelated"]], [], segments])
    expected = [compute_signatures([segments[:count]]).bands[-1].tolist() for count in range(1, 5)]
    assert batched.bands[batched.text_indices == 2].tolist() == expected


def test_stored_signature_does_not_change():
    conversation = Conversation("", (Turn("Ana", "Bo, ça va? Mail @cy on Friday"), Turn("Bo", "Will do 👍")))
    assert record_all([conversation]).signatures[0, :3].tolist() == [1365768585, 1027982468, 1425266019]


@pytest.mark.slow
def test_time_and_memory_are_linear_when_all_rows_are_near_duplicates():
    def measure_cost(row_count):
        chats = [Conversation("", (TEMPLATE, Turn("Ana", f"order {index}"))) for index in range(row_count)]
        hashes = hash_all(chats)
        start = time.process_time()
        assert len(set(merge_duplicate_hashes(hashes, chats))) < row_count / 10
        seconds = time.process_time() - start
        tracemalloc.start()
        merge_duplicate_hashes(hashes, chats)
        _, peak_bytes = tracemalloc.get_traced_memory()
        tracemalloc.stop()
        return np.array([seconds, peak_bytes])

    measure_cost(200)  # Imports SciPy.
    assert (measure_cost(8000) < 20 * measure_cost(1000)).all()  # Quadratic growth would give 64.


@pytest.mark.parametrize("flags", [(), ("--gin.OBJECTIVE=gap-sentences",)])
def test_held_out_split_keeps_near_duplicates_together(flags, tiny_bart, tmp_path):
    variants = ("exact copy", "one more reply", "pseudonyms")
    rows = (
        {"id": f"{seed}/{name}", "dialogue": format_transcript(VARIANTS[name](seed)), "summary": "ok"}
        for seed in range(30)
        for name in variants
    )
    data = write_rows(tmp_path / "chats.jsonl", rows)
    inputs = prepare_train_data("--model", tiny_bart, "--data", data, "--out", tmp_path / "run", *flags)
    train_seeds = {example_id.split("/")[0] for example_id in list_example_ids(inputs.train)}
    validation_seeds = {example_id.split("/")[0] for example_id in list_example_ids(inputs.validation)}
    assert (len(train_seeds), len(validation_seeds)) == (27, 3)
