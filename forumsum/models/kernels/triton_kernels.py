"""FlashAttention-2 (Dao, 2023) over packed rows, as Pallas kernels for the Triton backend.

Each program computes one block of one head's output or gradient, looping over a range of the other operand's blocks.
No two programs write to the same address, so the gradients need no atomic additions and are deterministic.
"""

import dataclasses
import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax.experimental import pallas as pl
from jaxtyping import Array, Bool, Float, Int

from forumsum.models.dropout import compute_column_factors, compute_keep_mask, compute_row_factors
from forumsum.models.linear import get_matmul_precision

# An array outside a kernel, and a reference to a window of it inside.
Operand = Any
Index = Int[Array, ""]
Tile = Float[Array, "block block"]
Block = Float[Array, "block head"]
Vector = Float[Array, " block"]

# Scores are kept in base 2, the base of the GPU's exponential instruction.
_LOG2_E = math.log2(math.e)


@dataclasses.dataclass(frozen=True)
class KernelConfig:
    """The compile-time parameters of the kernels.

    Attributes:
        mask_strides: The dropout mask's row strides along rows, heads and queries, and its column stride along keys.
            A stride is 0 along a broadcast axis.
    """

    block_size: int
    causal: bool
    scale: float
    dropout_rate: float
    mask_strides: tuple[int, ...]
    interpret: bool


class DropoutInputs(NamedTuple):
    """The run-time values that select the dropout masks. Each holds one uint32."""

    seed: Operand
    first_row: Operand
    first_head: Operand


class QueryOperands(NamedTuple):
    """The operands that are indexed by query. The last four are for the backward pass.

    Attributes:
        logsumexp: The base 2 logarithm of each softmax's denominator.
        delta: The dot product of the output and its cotangent, times the keep probability.
    """

    segments: Operand
    queries: Operand
    logsumexp: Operand = None
    output: Operand = None
    d_output: Operand = None
    delta: Operand = None


class KeyOperands(NamedTuple):
    segments: Operand
    keys: Operand
    values: Operand


def _load(references: Any, index: Any = ...) -> Any:
    return jax.tree.map(lambda reference: reference[index], references)


def _slice_block(config: KernelConfig, block_index: Index) -> pl.Slice:
    return pl.ds(block_index * config.block_size, config.block_size)


def _dot_rows(left: Block, right: Block) -> Tile:
    precision = get_matmul_precision(left.dtype)
    return jax.lax.dot_general(left, right, (((1,), (1,)), ((), ())), precision, preferred_element_type=jnp.float32)


def _sum_weighted_rows(weights: Tile, block: Block) -> Block:
    precision = get_matmul_precision(block.dtype)
    return jnp.dot(weights.astype(block.dtype), block, precision=precision, preferred_element_type=jnp.float32)


def _apply_keep_mask(tile: Tile, keep_mask: Bool[Array, "block block"] | None) -> Tile:
    """The kept values are rescaled later, in an array that is smaller than all the tiles."""
    return tile if keep_mask is None else jnp.where(keep_mask, tile, 0.0)


class _TileIndices:
    """The indices of one tile of scores. Its axes are [queries, keys], or [keys, queries] if `transposed`."""

    def __init__(self, config: KernelConfig, query_block: Index, key_block: Index, transposed: bool = False) -> None:
        self.config = config
        self.transposed = transposed
        offsets = jax.lax.iota(jnp.int32, config.block_size)
        self.query_indices = self.expand_queries(query_block * config.block_size + offsets)
        self.key_indices = self.expand_keys(key_block * config.block_size + offsets)

    def expand_queries(self, vector: Array) -> Array:
        return vector[None, :] if self.transposed else vector[:, None]

    def expand_keys(self, vector: Array) -> Array:
        return vector[:, None] if self.transposed else vector[None, :]

    def dot(self, by_query: Block, by_key: Block) -> Tile:
        return _dot_rows(by_key, by_query) if self.transposed else _dot_rows(by_query, by_key)

    def compute_scores(self, q: QueryOperands, k: KeyOperands, bias: Tile | None) -> Tile:
        """Returns the scores in base 2, and minus infinity where they are masked."""
        mask = self.expand_queries(q.segments) == self.expand_keys(k.segments)
        if self.config.causal:
            mask &= self.key_indices <= self.query_indices
        scores = self.dot(q.queries, k.keys) * (_LOG2_E * self.config.scale)
        if bias is not None:
            scores += (bias.T if self.transposed else bias) * _LOG2_E
        return jnp.where(mask, scores, -jnp.inf)

    def compute_keep_mask(self, dropout: DropoutInputs, row: Index, head: Index) -> Bool[Array, "block block"] | None:
        if not self.config.dropout_rate:
            return None
        row_stride, head_stride, query_stride, key_stride = (jnp.uint32(x % 2**32) for x in self.config.mask_strides)
        first_mask_row = (row.astype(jnp.uint32) + dropout.first_row) * row_stride
        first_mask_row += (head.astype(jnp.uint32) + dropout.first_head) * head_stride
        mask_rows = first_mask_row + self.query_indices.astype(jnp.uint32) * query_stride
        mask_columns = self.key_indices.astype(jnp.uint32) * key_stride
        row_factors = compute_row_factors(mask_rows, dropout.seed)
        column_factors = compute_column_factors(mask_columns, dropout.seed)
        return compute_keep_mask(row_factors, column_factors, self.config.dropout_rate)

    def compute_gradient(
        self, q: QueryOperands, k: KeyOperands, bias: Tile | None, keep_mask: Bool[Array, "block block"] | None
    ) -> tuple[Tile, Tile]:
        """Returns the attention weights, and the gradient of the scores times the keep probability."""
        weights = jnp.exp2(self.compute_scores(q, k, bias) - self.expand_queries(q.logsumexp))
        d_weights = _apply_keep_mask(self.dot(q.d_output, k.values), keep_mask)
        return weights, weights * (d_weights - self.expand_queries(q.delta))


def compute_output(
    config: KernelConfig,
    dropout_refs: DropoutInputs,
    key_block_range: Operand,
    query_refs: QueryOperands,
    key_refs: KeyOperands,
    bias_ref: Operand,
    output_ref: Operand,
    logsumexp_ref: Operand,
) -> None:
    """The grid is [query blocks, heads, rows]."""
    query_block, head, row = (pl.program_id(axis) for axis in range(3))
    dropout = _load(dropout_refs, 0)
    q = _load(query_refs)

    def add_key_block(key_block: Index, carry: tuple[Vector, Vector, Block]) -> tuple[Vector, Vector, Block]:
        old_max, denominator, output = carry
        columns = _slice_block(config, key_block)
        k = _load(key_refs, columns)
        tile = _TileIndices(config, query_block, key_block)
        scores = tile.compute_scores(q, k, _load(bias_ref, (slice(None), columns)))
        new_max = jnp.maximum(old_max, scores.max(axis=1))
        weights = jnp.exp2(scores - new_max[:, None])
        correction = jnp.exp2(old_max - new_max)
        kept_weights = _apply_keep_mask(weights, tile.compute_keep_mask(dropout, row, head))
        output = output * correction[:, None] + _sum_weighted_rows(kept_weights, k.values)
        return new_max, denominator * correction + weights.sum(axis=1), output

    # A finite initial maximum keeps a query without keys from subtracting one infinity from another.
    zeros = jnp.zeros(config.block_size, jnp.float32)
    initial = zeros - 1e30, zeros, jnp.zeros(output_ref.shape, jnp.float32)
    max_score, denominator, output = jax.lax.fori_loop(key_block_range[0], key_block_range[1], add_key_block, initial)
    denominator = jnp.where(denominator > 0, denominator, 1.0)
    normalizer = 1 / (denominator * (1 - config.dropout_rate))
    output_ref[...] = (output * normalizer[:, None]).astype(output_ref.dtype)
    logsumexp_ref[...] = max_score + jnp.log(denominator) * _LOG2_E


def compute_query_gradient(
    config: KernelConfig,
    dropout_refs: DropoutInputs,
    key_block_range: Operand,
    query_refs: QueryOperands,
    key_refs: KeyOperands,
    bias_ref: Operand,
    d_queries_ref: Operand,
    delta_ref: Operand,
) -> None:
    """The grid is [query blocks, heads, rows]. Also writes `delta`, which the other gradient kernels read."""
    query_block, head, row = (pl.program_id(axis) for axis in range(3))
    dropout = _load(dropout_refs, 0)
    q = _load(query_refs)
    q = q._replace(delta=(q.output.astype(jnp.float32) * q.d_output).sum(axis=1) * (1 - config.dropout_rate))
    delta_ref[...] = q.delta

    def add_key_block(key_block: Index, d_queries: Block) -> Block:
        columns = _slice_block(config, key_block)
        k = _load(key_refs, columns)
        tile = _TileIndices(config, query_block, key_block)
        bias = _load(bias_ref, (slice(None), columns))
        _, d_scores = tile.compute_gradient(q, k, bias, tile.compute_keep_mask(dropout, row, head))
        return d_queries + _sum_weighted_rows(d_scores, k.keys)

    zeros = jnp.zeros(d_queries_ref.shape, jnp.float32)
    d_queries = jax.lax.fori_loop(key_block_range[0], key_block_range[1], add_key_block, zeros)
    d_queries_ref[...] = (d_queries * (config.scale / (1 - config.dropout_rate))).astype(d_queries_ref.dtype)


def compute_key_value_gradients(
    config: KernelConfig,
    dropout_refs: DropoutInputs,
    query_block_range: Operand,
    query_refs: QueryOperands,
    key_refs: KeyOperands,
    bias_ref: Operand,
    d_keys_ref: Operand,
    d_values_ref: Operand,
) -> None:
    """The grid is [key blocks, heads, rows]."""
    key_block, head, row = (pl.program_id(axis) for axis in range(3))
    dropout = _load(dropout_refs, 0)
    k = _load(key_refs)

    def add_query_block(query_block: Index, carry: tuple[Block, Block]) -> tuple[Block, Block]:
        d_keys, d_values = carry
        columns = _slice_block(config, query_block)
        q = _load(query_refs, columns)
        tile = _TileIndices(config, query_block, key_block, transposed=True)
        keep_mask = tile.compute_keep_mask(dropout, row, head)
        weights, d_scores = tile.compute_gradient(q, k, _load(bias_ref, columns), keep_mask)
        d_keys += _sum_weighted_rows(d_scores, q.queries)
        d_values += _sum_weighted_rows(_apply_keep_mask(weights, keep_mask), q.d_output)
        return d_keys, d_values

    zeros = jnp.zeros(d_keys_ref.shape, jnp.float32)
    d_keys, d_values = jax.lax.fori_loop(query_block_range[0], query_block_range[1], add_query_block, (zeros, zeros))
    d_keys_ref[...] = (d_keys * (config.scale / (1 - config.dropout_rate))).astype(d_keys_ref.dtype)
    d_values_ref[...] = (d_values * (1 / (1 - config.dropout_rate))).astype(d_values_ref.dtype)


def compute_bias_gradient(
    config: KernelConfig,
    dropout_refs: DropoutInputs,
    row_range: Operand,
    query_refs: QueryOperands,
    key_refs: KeyOperands,
    bias_ref: Operand,
    d_bias_ref: Operand,
) -> None:
    """The grid is [query blocks, key blocks, heads]. Each program sums its tile over the rows."""
    query_block, key_block, head = (pl.program_id(axis) for axis in range(3))
    dropout = _load(dropout_refs, 0)
    tile = _TileIndices(config, query_block, key_block)
    bias = bias_ref[...]

    def add_row(row: Index, d_bias: Tile) -> Tile:
        keep_mask = tile.compute_keep_mask(dropout, row, head)
        _, d_scores = tile.compute_gradient(_load(query_refs, row), _load(key_refs, row), bias, keep_mask)
        return d_bias + d_scores

    d_bias = jax.lax.fori_loop(row_range[0], row_range[1], add_row, jnp.zeros(d_bias_ref.shape, jnp.float32))
    d_bias_ref[...] = d_bias * (1 / (1 - config.dropout_rate))
