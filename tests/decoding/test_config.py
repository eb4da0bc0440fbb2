import pytest

from forumsum.decoding.config import Decoding, resolve_decoding
from forumsum.decoding.huggingface import build_generation_config
from forumsum.errors import UserError
from forumsum.models.config import Architecture


def test_precedence_is_user_checkpoint_fallback_default():
    stored = Decoding(beams=3, max_length=40)
    resolved = resolve_decoding(stored, {"beams": 2}, fallback={"max_length": 50, "alpha": 1.5})
    assert resolved == Decoding(beams=2, max_length=40, alpha=1.5, no_repeat_ngram=6)


def test_unset_alpha_keeps_the_fitted_one():
    assert resolve_decoding(Decoding(alpha=1.7), {"alpha": None}).alpha == 1.7


@pytest.mark.parametrize(
    ("settings", "expected"),
    [({}, True), ({"beams": 1}, False), ({"alpha": 0}, False), ({"strategy": "sample"}, False)],
)
def test_only_beam_search_tunes_the_length_penalty(settings, expected):
    assert Decoding(**settings).needs_length_tuning is expected


@pytest.mark.parametrize(
    ("name", "expected"), [("num_beams", "beams"), ("max_new_tokens", "max_length"), ("do_sample", "strategy")]
)
def test_huggingface_name_suggests_ours(name, expected):
    with pytest.raises(UserError, match=f"Decoding.{expected}"):
        Decoding(**{name: 1})


def test_setting_of_another_strategy_is_reported(caplog):
    resolve_decoding(Decoding(), {"temperature": 0.5, "strategy": "sample"})
    assert not caplog.text
    resolve_decoding(Decoding(), {"temperature": 0.5})
    assert "temperature" in caplog.text
    assert "strategy='sample'" in caplog.text


def test_generation_config_follows_the_strategy():
    sampling = build_generation_config(Decoding(strategy="sample", temperature=0.5, top_p=0.9), Architecture())
    expected = {"do_sample": True, "num_beams": 1, "temperature": 0.5, "top_k": 50, "top_p": 0.9}
    assert expected.items() <= sampling.items()
    assert "length_penalty" not in sampling
    assert build_generation_config(Decoding(strategy="mbr"), Architecture())["num_beams"] == 5
