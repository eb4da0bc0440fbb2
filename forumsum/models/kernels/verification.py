"""Compares a kernel's values and gradients with plain attention's, on this host's devices."""

import dataclasses
import functools
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec
from jax.typing import DTypeLike
from jaxtyping import Array

from forumsum.models.attention_ops import Heads, dot_product_attention
from forumsum.models.dropout import Seed
from forumsum.models.kernels.interface import AttentionKernel, KernelOptions, SegmentIds, Shard, SharedBias
from forumsum.models.kernels.sharding import shard_kernel

FAST_COMPILE_OPTIONS: dict[str, Any] = {"xla_gpu_autotune_level": 0, "xla_gpu_enable_triton_gemm": False}

# The largest error, relative to the largest value. TF32, with its 10-bit mantissa, exceeds the float32 tolerance.
_TOLERANCES = {"float32": 1e-4, "bfloat16": 0.04}
_RESULT_NAMES = ("output", "query gradient", "key gradient", "value gradient", "bias gradient")
_HEADS_PER_DEVICE = 2
_SEED = 0xDEADBEEF  # Its top bit is set, to detect signed arithmetic.


@dataclasses.dataclass(frozen=True)
class AttentionSpec:
    """What a model requires of a kernel."""

    head_size: int
    precision: str
    dropout_rate: float = 0
    dropout_axes: tuple[int, ...] = ()
    has_bias: bool = False


class _Case(NamedTuple):
    name: str
    query_segments: np.ndarray
    key_segments: np.ndarray
    causal: bool = False
    has_bias: bool = False
    has_dropout: bool = False


def _build_segments(length: int, *rows: tuple[int, ...]) -> np.ndarray:
    segments = [np.repeat(np.arange(1, len(sizes) + 1, dtype=np.int32), sizes) for sizes in rows]
    return np.stack([np.pad(row, (0, length - len(row))) for row in segments])


# Examples that cross blocks, one of a single token, blocks of only padding, and lengths that end inside a block.
_INPUT_SEGMENTS = _build_segments(208, (70, 1, 90, 47), (23, 100))
_TARGET_SEGMENTS = _build_segments(80, (9, 30, 33, 5), (40, 11))


def plain_attention(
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
    """The unfused attention, with the arguments of an `AttentionKernel`. It takes only unsharded arrays."""
    mask = query_segments[:, :, None] == key_segments[:, None, :]
    if options.causal:
        mask = jnp.tril(mask)
    return dot_product_attention(
        queries * options.scale, keys, values, mask, bias, seed, options.dropout_rate, options.dropout_axes
    )


def _list_cases(spec: AttentionSpec) -> list[_Case]:
    """Causal masking, the bias and dropout are compiled in, so each combination that the model uses is a case."""
    cases = [
        _Case("causal attention", _INPUT_SEGMENTS, _INPUT_SEGMENTS, causal=True, has_bias=spec.has_bias),
        _Case("cross-attention", _TARGET_SEGMENTS, _INPUT_SEGMENTS),
    ]
    if spec.has_bias:
        cases.append(_Case("self-attention", _INPUT_SEGMENTS, _INPUT_SEGMENTS, has_bias=True))
    if spec.dropout_rate:
        cases = [case._replace(name=f"{case.name} with dropout", has_dropout=True) for case in cases] + cases
    return cases


def _generate_inputs(spec: AttentionSpec, case: _Case, mesh: Mesh) -> tuple[Any, Any]:
    """Returns the inputs that differ by data-parallel replica, along their first axis, and those that do not."""
    random = np.random.default_rng(0)
    replica_count = mesh.shape["data"]
    head_count = _HEADS_PER_DEVICE * mesh.shape["tensor"]
    query_segments = np.tile(case.query_segments, (mesh.shape["fsdp"], 1))
    key_segments = np.tile(case.key_segments, (mesh.shape["fsdp"], 1))

    def generate_heads(segments: np.ndarray) -> np.ndarray:
        shape = (replica_count, len(segments), head_count, segments.shape[1], spec.head_size)
        return random.normal(0, 1, shape).astype(jnp.dtype(spec.precision))

    operands = [generate_heads(segments) for segments in (query_segments, key_segments, key_segments)]
    seeds = np.uint32(_SEED) + np.arange(replica_count, dtype=np.uint32) if case.has_dropout else None
    bias = None
    if case.has_bias:
        bias = random.normal(0, 1, (1, head_count, query_segments.shape[1], key_segments.shape[1])).astype(np.float32)
    return (operands, generate_heads(query_segments), seeds), (query_segments, key_segments, bias)


def _compute_results(
    kernel: AttentionKernel, options: KernelOptions, dtype: DTypeLike, replica_inputs: Any, shared_inputs: Any
) -> list[Array]:
    """Returns one replica's output and gradients, in the order of `_RESULT_NAMES`."""
    operands, d_output, seed = replica_inputs
    query_segments, key_segments, bias = shared_inputs

    def attend(queries: Heads, keys: Heads, values: Heads, bias: SharedBias) -> Heads:
        output = kernel(queries, keys, values, query_segments, key_segments, bias, seed, options)
        # Multiplying keeps a NaN at a padding query, which would reach the model's gradients.
        return output * (query_segments > 0)[:, None, :, None]

    output, compute_gradients = jax.vjp(attend, *(operand.astype(dtype) for operand in operands), bias)
    results = output, *compute_gradients(d_output.astype(dtype))
    return [result.astype(jnp.float32) for result in results if result is not None]


def _check_case(kernel: AttentionKernel, spec: AttentionSpec, mesh: Mesh, case: _Case) -> str | None:
    options = KernelOptions(case.causal, spec.head_size**-0.5, spec.dropout_rate, spec.dropout_axes)
    compute_actual = functools.partial(_compute_results, shard_kernel(kernel, mesh), options, spec.precision)
    compute_expected = functools.partial(_compute_results, plain_attention, options, jnp.float32)

    def compute_both(replica_inputs: Any, shared_inputs: Any) -> tuple[list[Array], list[Array]]:
        if mesh.shape["data"] == 1:  # As in the training step, a single replica is not mapped.
            inputs = jax.tree.map(lambda x: x[0], replica_inputs), shared_inputs
            return compute_actual(*inputs), compute_expected(*inputs)
        actual = jax.vmap(compute_actual, (0, None), spmd_axis_name="data")(replica_inputs, shared_inputs)
        return actual, jax.vmap(compute_expected, (0, None))(replica_inputs, shared_inputs)

    replicated = NamedSharding(mesh, PartitionSpec())
    program = jax.jit(compute_both, in_shardings=replicated, compiler_options=FAST_COMPILE_OPTIONS)
    all_actual, all_expected = jax.device_get(program(*_generate_inputs(spec, case, mesh)))
    for name, actual, expected in zip(_RESULT_NAMES, all_actual, all_expected, strict=False):
        error = np.abs(actual - expected).max() / np.abs(expected).max()
        if not error <= _TOLERANCES[spec.precision]:  # Written so that NaN fails.
            return f"in {case.name}, the {name} has a relative error of {error:.2%}"
    return None


def find_mismatch(kernel: AttentionKernel, spec: AttentionSpec, mesh: Mesh) -> str | None:
    """Runs `kernel` and plain attention on random inputs, sharded as the training step shards them.

    Args:
        kernel: An unsharded kernel. Any error that it raises is propagated.
        spec: The model's requirements.
        mesh: Devices of this process only.

    Returns:
        A description of the first result that is outside the tolerance, or None if there is none.
    """
    cases = _list_cases(spec)
    # Threads compile the cases in parallel. Programs with collectives could deadlock if they ran concurrently.
    with ThreadPoolExecutor(len(cases) if mesh.size == 1 else 1) as executor:
        mismatches = list(executor.map(functools.partial(_check_case, kernel, spec, mesh), cases))
    return next(filter(None, mismatches), None)
