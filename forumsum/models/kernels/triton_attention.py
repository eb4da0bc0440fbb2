"""Our FlashAttention for NVIDIA GPUs: block skipping, kernel launches and the gradient rule.

It is the only kernel with dropout. Outside interpret mode it needs the Pallas Triton backend, which JAX 0.12 removed.
"""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax.experimental import pallas as pl
from jaxtyping import Array, Bool, Float, Int

from forumsum.models.attention_ops import Heads
from forumsum.models.dropout import Seed
from forumsum.models.kernels import triton_kernels
from forumsum.models.kernels.interface import KernelOptions, SegmentIds, Shard, SharedBias
from forumsum.models.kernels.triton_kernels import DropoutInputs, KernelConfig, KeyOperands, QueryOperands

Tokens = Float[Array, "rows length heads head"]
PaddedBias = Float[Array, "heads queries keys"] | None
Residuals = tuple[QueryOperands, KeyOperands, PaddedBias, DropoutInputs]

# Triton requires every dimension of a tile to be a power of two, and those of a matmul to be at least this.
_MIN_TILE_SIZE = 16
_MAX_BLOCK_SIZE = 64  # With 4 warps and 3 stages, this was the fastest on an H100.
# The backward pass holds up to six blocks in shared memory, of which an A100 gives one program 163 KiB.
_MAX_BLOCK_BYTES = 16 * 1024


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
    row_count, head_count, query_length, head_size = queries.shape
    shard = shard or Shard(0, 0, head_count)
    width = max(_MIN_TILE_SIZE, pl.next_power_of_2(head_size))
    block_size = max(_MIN_TILE_SIZE, min(_MAX_BLOCK_SIZE, _MAX_BLOCK_BYTES // (width * queries.dtype.itemsize)))
    mask_shape = (row_count, shard.global_head_count, query_length, keys.shape[2])
    config = KernelConfig(
        block_size=block_size,
        causal=options.causal,
        scale=options.scale,
        dropout_rate=0.0 if seed is None else options.dropout_rate,
        mask_strides=_compute_mask_strides(mask_shape, options.dropout_axes),
        interpret=interpret,
    )
    scalars = 0 if seed is None else seed, shard.first_row, shard.first_head
    dropout = DropoutInputs(*(jnp.asarray(scalar, jnp.uint32).reshape(1) for scalar in scalars))

    # Padding to whole blocks avoids masked loads and stores.
    def pad_heads(x: Heads) -> Tokens:
        widths = (0, 0), (0, -x.shape[2] % block_size), (0, 0), (0, width - head_size)
        return jnp.pad(x.swapaxes(1, 2), widths)  # The swap undoes the caller's, so XLA copies nothing.

    def pad_lengths(x: Array) -> Array:
        return jnp.pad(x, [(0, 0), *((0, -length % block_size) for length in x.shape[1:])])

    query_segments = pad_lengths(query_segments)
    query_segments = jnp.where(query_segments > 0, query_segments, -1)  # So that padding queries match no key.
    output = _attend(
        config,
        pad_heads(queries),
        pad_heads(keys),
        pad_heads(values),
        None if bias is None else pad_lengths(bias[0].astype(jnp.float32)),
        query_segments,
        pad_lengths(key_segments),
        dropout,
    )
    return output[:, :query_length, :, :head_size].swapaxes(1, 2)


def _compute_mask_strides(shape: tuple[int, ...], broadcast_axes: tuple[int, ...]) -> tuple[int, ...]:
    sizes = [1 if axis in broadcast_axes else size for axis, size in enumerate(shape[:-1])]
    return tuple(0 if axis in broadcast_axes else math.prod(sizes[axis + 1 :]) for axis in range(len(shape)))


def _compute_block_mask(
    config: KernelConfig, query_segments: SegmentIds, key_segments: SegmentIds
) -> Bool[Array, "rows query_blocks key_blocks"]:
    """Returns which pairs of blocks may contain an unmasked score."""

    def compute_bounds(segments: SegmentIds) -> tuple[Array, Array]:
        blocks = segments.reshape(len(segments), -1, config.block_size)
        return blocks.min(axis=2, where=blocks > 0, initial=jnp.iinfo(blocks.dtype).max), blocks.max(axis=2)

    query_min, query_max = compute_bounds(query_segments)
    key_min, key_max = compute_bounds(key_segments)
    block_mask = (query_min[:, :, None] <= key_max[:, None]) & (key_min[:, None] <= query_max[:, :, None])
    return jnp.tril(block_mask) if config.causal else block_mask


def _compute_loop_ranges(block_mask: Bool[Array, "first second loop"]) -> Int[Array, "first second 2"]:
    """Returns the start and stop indices that enclose the true values along the last axis."""
    start = block_mask.argmax(axis=2)
    stop = jnp.where(block_mask, jnp.arange(block_mask.shape[2]) + 1, 0).max(axis=2)
    return jnp.stack([start, stop], axis=2).astype(jnp.int32)


def _build_compiler_params(stage_count: int) -> Any:
    # JAX 0.12 has no such module, and interpret mode does not need it.
    from jax.experimental.pallas import triton  # type: ignore[attr-defined]

    return triton.CompilerParams(num_warps=4, num_stages=stage_count)


def _get_axis_names(x: Any, token_axis: str) -> tuple[str, ...]:
    """Names the axes of a field of `QueryOperands` or `KeyOperands`, or of its gradient."""
    return {2: ("row", token_axis), 3: ("row", "head", token_axis), 4: ("row", token_axis, "head", "width")}[x.ndim]


def _launch_kernel(
    kernel: Callable[..., None],
    config: KernelConfig,
    residuals: Residuals,
    grid_axes: tuple[str, str, str],
    outputs: Sequence[tuple[Any, tuple[str, ...]]],
) -> list[Array]:
    """Runs `kernel` over three of the axes "row", "head", "query" and "key". The kernel loops over the fourth.

    Each of `outputs` is an array with the shape and dtype of a result, and the names of its axes.
    """
    q, k, bias, dropout = residuals
    row_count, query_length, head_count, width = q.queries.shape
    key_length = k.keys.shape[1]
    grid_sizes = {
        "row": row_count,
        "head": head_count,
        "query": query_length // config.block_size,
        "key": key_length // config.block_size,
    }

    def build_spec(shape: tuple[int, ...], axes: tuple[str, ...], block_size: int | None) -> pl.BlockSpec:
        """A program gets one block or index along each grid axis, and all of any other axis."""
        sizes = {"row": None, "head": None, "query": block_size, "key": block_size}
        window = tuple(sizes[axis] if axis in grid_axes else size for axis, size in zip(axes, shape, strict=True))

        def get_block_indices(*grid_indices: Array) -> tuple[Array | int, ...]:
            return tuple(grid_indices[grid_axes.index(axis)] if axis in grid_axes else 0 for axis in axes)

        return pl.BlockSpec(window, get_block_indices)

    def build_operand_specs(operands: Any, token_axis: str) -> Any:
        return jax.tree.map(lambda x: build_spec(x.shape, _get_axis_names(x, token_axis), config.block_size), operands)

    block_mask_axes = ("row", "query", "key")
    (loop_axis,) = (axis for axis in block_mask_axes if axis not in grid_axes)
    block_mask = _compute_block_mask(config, q.segments, k.segments)
    loop_ranges = _compute_loop_ranges(jnp.moveaxis(block_mask, block_mask_axes.index(loop_axis), -1))
    loop_range_axes = (*(axis for axis in block_mask_axes if axis != loop_axis), "bound")

    # Under `shard_map`, a kernel must be told along which mesh axes its results vary.
    axis_type = jax.typeof(q.queries).manual_axis_type
    block_bytes = config.block_size * width * q.queries.dtype.itemsize
    stage_count = 3 if block_bytes <= _MAX_BLOCK_BYTES // 2 else 2
    return pl.pallas_call(
        functools.partial(kernel, config),
        out_shape=[jax.ShapeDtypeStruct(x.shape, x.dtype, manual_axis_type=axis_type) for x, _ in outputs],
        grid=tuple(grid_sizes[axis] for axis in grid_axes),
        in_specs=[
            jax.tree.map(lambda x: build_spec(x.shape, ("scalar",), None), dropout),
            build_spec(loop_ranges.shape, loop_range_axes, None),
            build_operand_specs(q, "query"),
            build_operand_specs(k, "key"),
            jax.tree.map(lambda x: build_spec(x.shape, ("head", "query", "key"), config.block_size), bias),
        ],
        out_specs=[build_spec(x.shape, axes, config.block_size) for x, axes in outputs],
        compiler_params=None if config.interpret else _build_compiler_params(stage_count),
        interpret=config.interpret,
        name=f"attention_{kernel.__name__}",
    )(dropout, loop_ranges, q, k, bias)


def _attend_forward(
    config: KernelConfig,
    queries: Tokens,
    keys: Tokens,
    values: Tokens,
    bias: PaddedBias,
    query_segments: SegmentIds,
    key_segments: SegmentIds,
    dropout: DropoutInputs,
) -> tuple[Tokens, Residuals]:
    q = QueryOperands(query_segments, queries)
    k = KeyOperands(key_segments, keys, values)
    row_count, length, head_count, _ = queries.shape
    logsumexp_shape = jax.ShapeDtypeStruct((row_count, head_count, length), jnp.float32)
    output, logsumexp = _launch_kernel(
        triton_kernels.compute_output,
        config,
        (q, k, bias, dropout),
        grid_axes=("query", "head", "row"),
        outputs=[(x, _get_axis_names(x, "query")) for x in (queries, logsumexp_shape)],
    )
    return output, (q._replace(logsumexp=logsumexp, output=output), k, bias, dropout)


def _attend_backward(config: KernelConfig, residuals: Residuals, d_output: Tokens) -> tuple[Any, ...]:
    q, k, bias, dropout = residuals
    q = q._replace(d_output=d_output)
    d_queries, delta = _launch_kernel(
        triton_kernels.compute_query_gradient,
        config,
        (q, k, bias, dropout),
        grid_axes=("query", "head", "row"),
        outputs=[(x, _get_axis_names(x, "query")) for x in (q.queries, q.logsumexp)],
    )
    q = q._replace(output=None, delta=delta)
    d_keys, d_values = _launch_kernel(
        triton_kernels.compute_key_value_gradients,
        config,
        (q, k, bias, dropout),
        grid_axes=("key", "head", "row"),
        outputs=[(x, _get_axis_names(x, "key")) for x in (k.keys, k.values)],
    )
    d_bias = None
    if bias is not None:
        (d_bias,) = _launch_kernel(
            triton_kernels.compute_bias_gradient,
            config,
            (q, k, bias, dropout),
            grid_axes=("query", "key", "head"),
            outputs=[(bias, ("head", "query", "key"))],
        )
    return d_queries, d_keys, d_values, d_bias, None, None, None


@functools.partial(jax.custom_vjp, nondiff_argnums=(0,))
def _attend(config: KernelConfig, *operands: Any) -> Tokens:
    """Takes the arguments of `_attend_forward`."""
    return _attend_forward(config, *operands)[0]


_attend.defvjp(_attend_forward, _attend_backward)
