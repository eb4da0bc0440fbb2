"""The statistics of the hashed dropout masks, and where the model applies them."""

import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from tiny import tiny_config, tiny_weights

from forumsum.models import attention_ops
from forumsum.models import dropout as dropout_module
from forumsum.models.dropout import dropout, fold_in
from forumsum.models.transformer import ForwardOptions
from forumsum.models.weights import build_model
from forumsum.pipeline.packing import pack_sequences

pytestmark = pytest.mark.slow

SIZE = 1 << 17
TOLERANCE = 5 / SIZE**0.5  # Five standard errors of a correlation.


def drop_ones(seed, rate=0.5):
    return np.asarray(dropout(jnp.ones(SIZE), rate, jnp.uint32(seed)))


@pytest.mark.parametrize("rate", [0.01, 0.1, 0.5, 0.9])
def test_rate_and_scale(rate):
    x = drop_ones(3, rate)
    assert abs((x == 0).mean() - rate) < TOLERANCE * (rate * (1 - rate)) ** 0.5
    np.testing.assert_allclose(x[x != 0], 1 / (1 - rate), rtol=1e-6)


def test_no_seed_disables_dropout():
    assert np.array_equal(dropout(jnp.ones(SIZE), 0.5, fold_in(None, 3)), np.ones(SIZE))


def test_masks_of_adjacent_seeds_are_uncorrelated():
    seeds = [jnp.uint32(seed) for seed in range(1, 5)]
    seeds += [fold_in(seed, site) for seed in seeds for site in range(3)]
    seeds += [fold_in(fold_in(seeds[0], a), b) for a, b in itertools.product(range(3), repeat=2)]
    correlations = np.corrcoef([drop_ones(seed) for seed in seeds])
    assert np.abs(correlations - np.eye(len(seeds))).max() < TOLERANCE


def test_masks_have_no_shifted_correlation():
    first, second = (np.fft.rfft(drop_ones(seed) - 1) for seed in (1, 2))
    assert np.abs(np.fft.irfft(first * first.conj())[1:]).max() / SIZE < 1.2 * TOLERANCE
    assert np.abs(np.fft.irfft(first * second.conj())).max() / SIZE < 1.2 * TOLERANCE


@pytest.mark.parametrize(
    ("family", "hidden_axes", "attention_axes"), [("bart", (), ()), ("t5", (1,), (2,)), ("original", (1,), (0, 1))]
)
def test_each_site_has_own_seed_and_family_axes(family, hidden_axes, attention_axes, monkeypatch):
    sites = []

    def record_dropout(x, rate, seed, broadcast_axes=()):
        sites.append((int(seed), np.asarray(dropout(jnp.ones(x.shape), rate, seed, broadcast_axes))))
        return x

    monkeypatch.setattr(attention_ops, "dropout", record_dropout)
    monkeypatch.setattr(dropout_module, "dropout", record_dropout)
    config = tiny_config(family, encoder_layers=2).with_dropout(0.5)
    rows = pack_sequences([[range(8)]] * 4, 4, 8)
    with jax.disable_jit():
        build_model(config, tiny_weights(config))(rows, rows, ForwardOptions(jnp.uint32(1)))

    # Two embeddings, four in an encoder layer and six in a decoder layer; T5 adds one at the end of each stack.
    expected_count = 2 + 2 * 4 + 6 + (2 if family == "t5" else 0)
    assert len({seed for seed, _ in sites}) == len(sites) == expected_count
    for _, mask in sites:
        broadcast_axes = tuple(axis for axis in range(mask.ndim) if not np.ptp(mask, axis=axis).any())
        assert broadcast_axes == (attention_axes if mask.ndim == 4 else hidden_axes)
