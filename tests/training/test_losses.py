"""Users' losses under both contracts, against direct differentiation and across microbatches and meshes."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from steps import (
    BATCH_SHAPE,
    PAIRS,
    TOKEN_COUNT,
    assert_same_gradient,
    compute_gradient,
    make_microbatch,
    make_train_step,
)
from tiny import tiny_config, tiny_weights

from forumsum.errors import UserError
from forumsum.models.weights import build_model
from forumsum.pipeline.packing import pack_sequences
from forumsum.training.config import Training
from forumsum.training.losses import SequenceLoss, validate_loss_settings


def compute_focal_loss(logits, labels):
    cross_entropy = optax.softmax_cross_entropy_with_integer_labels(logits, labels)
    return (1 - jnp.exp(-cross_entropy / 8)) ** 2 * cross_entropy


@dataclasses.dataclass(frozen=True)
class RDrop(SequenceLoss):
    """Liang et al. 2021: two passes with different dropout masks, and the symmetric KL divergence between them."""

    cross_entropy_weight: float = 1.0
    divergence_weight: float = 1.0

    def __call__(self, model, batch):
        first = jax.nn.log_softmax(model.compute_logits(batch, dropout_index=0))
        second = jax.nn.log_softmax(model.compute_logits(batch, dropout_index=1))
        labels = optax.smooth_labels(jax.nn.one_hot(batch.labels, first.shape[-1]), 0.1)
        cross_entropy = -(labels * (first + second)).sum(axis=-1) / 2
        divergence = ((jnp.exp(first) - jnp.exp(second)) * (first - second)).sum(axis=-1) / 2
        return self.cross_entropy_weight * cross_entropy + self.divergence_weight * divergence


@dataclasses.dataclass(frozen=True)
class SequenceWeightedLoss(SequenceLoss):
    """Weights each token by the loss of its whole example, which makes the example's loss the square of its sum."""

    def __call__(self, model, batch):
        logits = model.compute_logits(batch, dropout_index=None)
        token_losses = optax.softmax_cross_entropy_with_integer_labels(logits, batch.labels)
        return token_losses * batch.sum_per_example(token_losses)


def differentiate_directly(compute_total_loss):
    """Returns the loss and gradient of one example per row, with no packing, chunking or dropout."""
    architecture = tiny_config("bart")
    inputs = pack_sequences([[source] for source, _ in PAIRS], len(PAIRS), 24)
    targets = pack_sequences([[target] for _, target in PAIRS], len(PAIRS), 9)

    def compute_mean_loss(weights):
        model = build_model(architecture, weights)
        logits = model.head(model(inputs, targets))
        return compute_total_loss(logits, targets.ids, targets.segments > 0) / TOKEN_COUNT

    return jax.jit(jax.value_and_grad(compute_mean_loss))(tiny_weights(architecture))


@pytest.fixture(scope="module")
def focal_gradient():
    return differentiate_directly(lambda logits, labels, mask: (compute_focal_loss(logits, labels) * mask).sum())


@pytest.mark.slow
@pytest.mark.parametrize(
    "options",
    [
        {"microbatch_count": 1},
        {"microbatch_count": 8},
        {"mesh_shape": (2, 1, 1), "microbatch_count": 2},
        {"mesh_shape": (1, 2, 1)},
        {"mesh_shape": (1, 1, 2)},
    ],
    ids=str,
)
def test_token_loss_matches_direct_gradient(options, focal_gradient):
    assert_same_gradient(compute_gradient("bart", loss=compute_focal_loss, **options), focal_gradient)


@pytest.mark.slow
def test_sequence_loss_matches_direct_gradient():
    def compute_total_loss(logits, labels, mask):
        example_losses = (optax.softmax_cross_entropy_with_integer_labels(logits, labels) * mask).sum(axis=1)
        return (example_losses**2).sum()

    options = {"dropout": 0.1, "mesh_shape": (2, 2, 1), "microbatch_count": 2}
    actual = compute_gradient("bart", loss=SequenceWeightedLoss(), **options)
    assert_same_gradient(actual, differentiate_directly(compute_total_loss))


@pytest.mark.slow
def test_rdrop_without_dropout_is_cross_entropy():
    assert_same_gradient(compute_gradient("bart", loss=RDrop()), compute_gradient("bart"))


@pytest.mark.slow
def test_rdrop_passes_have_different_masks():
    divergence = compute_gradient("bart", dropout=0.1, loss=RDrop(cross_entropy_weight=0))
    assert divergence.loss > 0.01
    assert optax.tree.norm(divergence.gradient) > 0.01


@pytest.mark.slow
def test_reduced_loss_is_rejected():
    train_step = make_train_step(tiny_config("bart"), loss=lambda *arguments: compute_focal_loss(*arguments).mean())
    with pytest.raises(UserError, match=r"Training\.loss"):
        train_step.trace_microbatch(BATCH_SHAPE)


@pytest.mark.slow
def test_sum_per_example():
    batch = make_microbatch([[[9], [5, 5]], [[9], [6, 6, 6]]], tiny_config("bart"))
    sums = batch.sum_per_example(np.arange(16.0)[None])
    assert sums[0, :5].tolist() == [1, 1, 9, 9, 9]


@pytest.mark.parametrize(
    ("settings", "name"),
    [({"loss": compute_focal_loss, "label_smoothing": 0.1}, "label_smoothing"), ({"loss": RDrop}, "loss")],
)
def test_invalid_loss_settings_are_rejected(settings, name):
    with pytest.raises(UserError, match=rf"Training\.{name} is"):
        validate_loss_settings(Training(**settings))


@pytest.mark.parametrize(
    "settings", [{"label_smoothing": 0.2}, {"loss": RDrop()}, {"loss": compute_focal_loss, "label_smoothing": 0.0}]
)
def test_valid_loss_settings_are_accepted(settings):
    assert validate_loss_settings(Training(**settings)) is None
