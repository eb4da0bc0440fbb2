"""cuDNN's fused attention, through JAX's public API. It supports a bias, but neither dropout nor float32."""

from typing import Literal

import jax

from forumsum.models.attention_ops import Heads
from forumsum.models.dropout import Seed
from forumsum.models.kernels.interface import KernelOptions, SegmentIds, Shard, SharedBias, reassign_padding_queries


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
    implementation: Literal["cudnn", "xla"] = "cudnn",
) -> Heads:
    """An `AttentionKernel`. `implementation="xla"` runs JAX's reference implementation, on any device."""
    if seed is not None and options.dropout_rate:
        raise NotImplementedError(f"cuDNN attention does not support dropout_rate={options.dropout_rate}.")
    query_segments = reassign_padding_queries(query_segments, key_segments)
    output = jax.nn.dot_product_attention(
        queries.swapaxes(1, 2),
        keys.swapaxes(1, 2),
        values.swapaxes(1, 2),
        bias=None if bias is None else bias.astype(queries.dtype),
        mask=query_segments[:, None, :, None] == key_segments[:, None, None, :],
        scale=float(options.scale),
        is_causal=options.causal,
        implementation=implementation,
    )
    return output.swapaxes(1, 2)
