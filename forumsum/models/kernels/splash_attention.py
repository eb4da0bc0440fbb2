"""JAX's Splash attention for TPUs. It supports neither dropout nor a bias."""

import jax
import jax.numpy as jnp
from jax.experimental.pallas.ops.tpu import splash_attention as splash

from forumsum.models.attention_ops import Heads
from forumsum.models.dropout import Seed
from forumsum.models.kernels.interface import KernelOptions, SegmentIds, Shard, SharedBias, reassign_padding_queries

_BLOCK_SIZE = 128  # Splash's default. Lengths must be multiples of it.


def _pad_length(x: jax.Array, axis: int) -> jax.Array:
    widths = [(0, 0)] * x.ndim
    widths[axis] = (0, -x.shape[axis] % _BLOCK_SIZE)
    return jnp.pad(x, widths)


def fused_attention(
    queries: Heads,
    keys: Heads,
    values: Heads,
    query_segments: SegmentIds,
    key_segments: SegmentIds,
    bias: SharedBias,
    seed: Seed | None,
    options: KernelOptions,
    shard: Shard | None = None,
    *,
    interpret: bool = False,
) -> Heads:
    """An `AttentionKernel`. `interpret=True` runs the kernels as ordinary JAX, slowly and on any device."""
    if bias is not None or (seed is not None and options.dropout_rate):
        raise NotImplementedError("Splash attention supports neither a bias nor dropout.")
    _, head_count, query_length, _ = queries.shape
    queries, keys, values = (_pad_length(x, axis=2) for x in (queries * options.scale, keys, values))
    key_segments = _pad_length(key_segments, axis=1)
    query_segments = reassign_padding_queries(_pad_length(query_segments, axis=1), key_segments)

    mask_type = splash.CausalMask if options.causal else splash.FullMask
    mask = splash.MultiHeadMask([mask_type((queries.shape[2], keys.shape[2]))] * head_count)
    kernel = splash.make_splash_mha_single_device(mask, interpret=interpret)
    output = jax.vmap(kernel)(queries, keys, values, splash.SegmentIds(query_segments, key_segments))
    return output[:, :, :query_length]
