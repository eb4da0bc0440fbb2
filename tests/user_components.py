"""Components as a user would write them, with no gin registration."""

import dataclasses

import numpy as np

from forumsum import Callback, get_model_family

TOKEN_WEIGHTS = np.arange(3)
PRE_NORM_BART = get_model_family("bart").derive("pre_norm_bart", architecture={"norm_first": True})


def scaled_loss(logits, labels, scale=1.0):
    return scale * logits


def make_loss(scale):
    def loss(logits, labels):
        return scale * logits

    return loss


def make_squared_loss(scale):
    scale = scale**2

    def loss(logits, labels):
        return scale * logits

    return loss


def count_words(targets, predictions, key="words"):
    return {key: len(predictions)}


class StopAt(Callback):
    def __init__(self, step, verbose=False):
        self.step, self._verbose = step, verbose


class StopAtDouble(Callback):
    def __init__(self, step):
        self.step = 2 * step


@dataclasses.dataclass
class WeightedLoss:
    weights: dict
    inner: object = scaled_loss

    def __call__(self, logits, labels):
        return logits


@dataclasses.dataclass
class DoubledLoss:
    scale: float

    def __post_init__(self):
        self.scale *= 2

    def __call__(self, logits, labels):
        return self.scale * logits
