"""Translates the decoding settings to a `generation_config.json` for `transformers`."""

from typing import Any

from forumsum.decoding.config import Decoding
from forumsum.models.config import Architecture

# `generate` lacks the paper's length penalty. It gets the power of the length that is equally steep at this length.
_TYPICAL_SUMMARY_LENGTH = 25


def build_generation_config(decoding: Decoding, config: Architecture) -> dict[str, Any]:
    """Returns the arguments of `generate`. It has no MBR and no custom strategy, so those get beam search."""
    generation: dict[str, Any] = {
        "num_beams": decoding.beams,
        "max_new_tokens": decoding.max_output_length,
        "min_new_tokens": decoding.get_min_output_length(config),
        "no_repeat_ngram_size": decoding.no_repeat_ngram_size,
    }
    if decoding.strategy == "sample":
        sampling = {"temperature": decoding.temperature, "top_k": decoding.top_k, "top_p": decoding.top_p}
        return generation | {"num_beams": 1, "do_sample": True} | sampling
    if decoding.beams == 1:
        return generation
    length_penalty = decoding.length_penalty
    if length_penalty is None:
        length_penalty = round(decoding.exponent * _TYPICAL_SUMMARY_LENGTH / (5 + _TYPICAL_SUMMARY_LENGTH), 3)
    return generation | {"length_penalty": length_penalty, "early_stopping": "never" if decoding.exhaustive else False}
