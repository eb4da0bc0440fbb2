import random
import re
import string

import pytest
from commands import get_error_message, run_successfully, write_rows
from tiny import tiny_config, tiny_weights

from forumsum.models.weights import count_parameters
from forumsum.pipeline.dataset import Dataset
from forumsum.pipeline.text_sampling import sample_texts
from forumsum.tokenization.huggingface import write_huggingface_model
from forumsum.tokenization.model_bundle import Model
from forumsum.tokenization.vocabulary import load_pegasus_tokenizer
from forumsum.training.initial_model import load_model_or_vocabulary

pytestmark = pytest.mark.slow

TEXTS = ["ana: ask\nbo: done", "猫: 明天开会，好吗？\nзоя: ﬁ ½ 🙂 é", "ana: <0x41> {x}\\"]


def write_words(path, rows, words):
    rng = random.Random(0)
    known = ["".join(rng.choices(string.ascii_lowercase, k=6)) for _ in range(words)]
    lines = ("\n".join(f"{name}: {' '.join(rng.choices(known, k=20))}" for name in ("ana", "bo")) for _ in range(rows))
    return write_rows(path, ({"dialogue": text} for text in lines))


@pytest.fixture(scope="module")
def vocabulary(tmp_path_factory):
    directory = tmp_path_factory.mktemp("vocabulary")
    result = run_successfully(
        "vocab", write_words(directory / "a.jsonl", 50, 200), "--out", directory / "a.model", "--size=600"
    )
    assert "600 ids, from 50 conversations" in result.out
    assert not result.err
    return directory / "a.model"


def test_vocabulary_has_pegasus_ids_and_round_trips(vocabulary):
    tokenizer = load_pegasus_tokenizer(str(vocabulary))
    assert len(tokenizer.pieces) == 600
    assert tokenizer.pieces[:4] == ["<pad>", "</s>", "<mask_1>", "<mask_2>"]
    assert tokenizer.pieces[105:107] == ["<unk>", "<n>"]
    for text in [*TEXTS, "<n> <mask_1> </s>"]:
        (ids,) = tokenizer.encode([text])
        assert tokenizer.decode(ids) == text
        assert ids.count(tokenizer.turn_separator_id) == text.count("\n")


def test_ids_match_transformers(vocabulary, tmp_path):
    from transformers import AutoTokenizer

    tokenizer = load_pegasus_tokenizer(str(vocabulary))
    config = tiny_config("original", vocab_size=600)
    write_huggingface_model(Model("new", config, tokenizer, lambda: tiny_weights(config)), tmp_path, {})
    reference = AutoTokenizer.from_pretrained(tmp_path)
    assert reference(TEXTS).input_ids == [[*ids, 1] for ids in tokenizer.encode(TEXTS)]
    assert reference.batch_decode(reference(TEXTS).input_ids, skip_special_tokens=True) == TEXTS


def test_default_size_matches_paper(tmp_path):
    run_successfully("vocab", write_words(tmp_path / "a.jsonl", 4000, 40_000), "--out", tmp_path / "a.model")
    assert count_parameters(load_model_or_vocabulary(str(tmp_path / "a.model")).model.config) == 223_023_360


def test_invalid_arguments(vocabulary, tmp_path):
    command = ("vocab", vocabulary.with_suffix(".jsonl"), "--out")
    out = tmp_path / "b.model"
    assert "exists" in get_error_message(*command, vocabulary)
    assert "by its extension" in get_error_message(*command, tmp_path / "b")
    assert "cannot have 300 ids" in get_error_message(*command, out, "--size=300")
    max_size = get_error_message(*command, out).split("--size ")[1].split()[0]
    run_successfully(*command, out, "--size", max_size)


@pytest.mark.parametrize("text", ["a", "".join(map(chr, range(0x4E00, 0x5000)))])
def test_suggested_size_works(text, tmp_path):
    command = "vocab", write_rows(tmp_path / "a.jsonl", [{"text": text}]), "--out", tmp_path / "new/a.model"
    size = re.search(r"(?:--size|take) (\d+)", get_error_message(*command, "--size=600"))[1]
    assert not (tmp_path / "new").exists()
    run_successfully(*command, "--size", size)


def test_sample_is_bounded_and_covers_partitions(tmp_path, monkeypatch):
    monkeypatch.setattr("forumsum.data.partitions.PARTITION_BYTES", 1)
    for letter, rows in {"a": 1, "b": 50, "c": 50}.items():
        write_rows(tmp_path / f"{letter}.jsonl", [{"text": letter * 10}] * rows)
    assert "".join(sample_texts(Dataset(str(tmp_path)), 100)) == "a" * 10 + "b" * 45 + "c" * 45
