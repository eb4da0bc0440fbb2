"""The interface of a fused attention kernel."""

import dataclasses
from typing import NamedTuple, Protocol

import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from forumsum.models.attention_ops import Heads
from forumsum.models.dropout import Seed

SegmentIds = Int[Array, "rows length"]
SharedBias = Float[Array, "1 heads queries keys"] | None


@dataclasses.dataclass(frozen=True)
class KernelOptions:
    """The static arguments of a kernel.

    Attributes:
        causal: Mask the keys in later columns than the query's.
        scale: Multiplies the scores, before the bias is added.
        dropout_rate: Of the attention weights.
        dropout_axes: The axes of [rows, heads, queries, keys] along which the dropout mask is broadcast.
    """

    causal: bool = False
    scale: float = 1
    dropout_rate: float = 0
    dropout_axes: tuple[int, ...] = ()


class Shard(NamedTuple):
    """The position of a device's rows and heads in the global arrays, which determines their dropout masks."""

    first_row: Int[Array, ""] | int
    first_head: Int[Array, ""] | int
    global_head_count: int


class AttentionKernel(Protocol):
    def __call__(
        self,
        queries: Heads,
        keys: Heads,
        values: Heads,
        query_segments: SegmentIds,
        key_segments: SegmentIds,
        bias: SharedBias,
        seed: Seed | None,
        options: KernelOptions,
        shard: Shard | None = None,
    ) -> Heads:
        """Attention of each query to the keys of its own segment, with the dropout masks of `dropout.dropout`.

        Segment ids number a row's examples from 1 in ascending order, and are 0 for padding. The output for a padding
        query is finite, and otherwise unspecified. `seed=None` disables dropout.
        """


def reassign_padding_queries(query_segments: SegmentIds, key_segments: SegmentIds) -> SegmentIds:
    """Moves padding queries into the first key's segment, for kernels whose softmax is undefined over no keys."""
    return jnp.where(query_segments > 0, query_segments, key_segments[:, :1])
