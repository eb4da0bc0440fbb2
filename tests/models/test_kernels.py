"""The fused attention kernels, in interpret mode or through their reference implementations."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.sharding import AbstractDevice, AbstractMesh, AxisType, Mesh
from tiny import tiny_config, tiny_weights

from forumsum.distributed.mesh import AXES
from forumsum.models.kernels import cudnn_attention, splash_attention, triton_attention
from forumsum.models.kernels.interface import KernelOptions
from forumsum.models.kernels.sharding import shard_kernel
from forumsum.models.kernels.verification import AttentionSpec, find_mismatch, plain_attention
from forumsum.models.transformer import ForwardOptions
from forumsum.models.weights import build_model
from forumsum.pipeline.packing import pack_sequences

pytestmark = pytest.mark.slow

SEED = np.uint32(0x9ABCDEF0)
RATE = 0.25
TRITON = functools.partial(triton_attention.fused_attention, interpret=True)


def build_segments(length, *rows):
    segments = [[number for number, size in enumerate(sizes, 1) for _ in range(size)] for sizes in rows]
    return np.array([row + [0] * (length - len(row)) for row in segments], np.int32)


LONG = build_segments(144, (50, 1, 85), (20, 30))
SHORT = build_segments(80, (30, 40, 10), (3, 17))


def create_mesh(*shape):
    return Mesh(np.array(jax.devices()[: np.prod(shape)]).reshape(shape), AXES)


def generate_operands(query_segments, key_segments, head_size=16, has_bias=False, dtype=np.float32):
    """Returns queries, keys, values, a bias and the output's cotangent."""
    random = np.random.default_rng(1)
    queries, keys, values, d_output = (
        random.normal(0, 0.7, (len(segments), 2, segments.shape[1], head_size)).astype(dtype)
        for segments in (query_segments, key_segments, key_segments, query_segments)
    )
    bias_shape = (1, 2, query_segments.shape[1], key_segments.shape[1])
    bias = random.normal(0, 1, bias_shape).astype(np.float32) if has_bias else None
    return queries, keys, values, bias, d_output


def build_gradient_function(kernel, options):
    def compute_output_and_gradients(operands, query_segments, key_segments, seed):
        def attend(queries, keys, values, bias):
            output = kernel(queries, keys, values, query_segments, key_segments, bias, seed, options)
            return jnp.where(query_segments[:, None, :, None] > 0, output, 0)

        output, compute_gradients = jax.vjp(attend, *operands[:4])
        return jax.tree.leaves((output, compute_gradients(operands[4])))

    return compute_output_and_gradients


def assert_all_close(actual, expected, tolerance=2e-5):
    for actual_array, expected_array in zip(jax.tree.leaves(actual), jax.tree.leaves(expected), strict=True):
        np.testing.assert_allclose(actual_array, expected_array, atol=tolerance, equal_nan=False)


@pytest.mark.parametrize(
    ("query_segments", "head_size", "has_bias", "seed", "causal", "dropout_axes"),
    [
        pytest.param(LONG, 8, False, None, False, (), id="self-attention, head narrower than a tile"),
        pytest.param(LONG, 16, False, SEED, True, (0, 1), id="causal, Pegasus dropout"),
        pytest.param(LONG, 16, True, SEED, True, (2,), id="causal, T5 bias and dropout"),
        pytest.param(SHORT, 128, False, SEED, False, (2,), id="cross-attention, smaller blocks"),
    ],
)
def test_triton_matches_plain_attention(query_segments, head_size, has_bias, seed, causal, dropout_axes):
    options = KernelOptions(causal, head_size**-0.5, RATE, dropout_axes)
    arguments = generate_operands(query_segments, LONG, head_size, has_bias), query_segments, LONG, seed
    actual = jax.jit(build_gradient_function(TRITON, options))(*arguments)
    expected = jax.jit(build_gradient_function(plain_attention, options))(*arguments)
    assert_all_close(actual, expected)


def test_triton_skips_masked_blocks():
    """A masked NaN still propagates through a matmul, so it reaches exactly the blocks that read its own."""
    segments = build_segments(256, (128, 64))
    program = jax.jit(build_gradient_function(TRITON, KernelOptions(causal=True)))

    def find_nan_blocks(nan_block):
        operands = generate_operands(segments, segments)
        for array in jax.tree.leaves(operands):
            array[:, :, 64 * nan_block + 5] = np.nan
        results = program(operands, segments, segments, None)
        return [np.flatnonzero(np.isnan(x[0, 0]).reshape(4, -1).any(axis=1)).tolist() for x in results]

    assert find_nan_blocks(1) == [[1], [1], [0, 1], [0, 1]]
    assert find_nan_blocks(2) == [[2]] * 4
    assert find_nan_blocks(3) == [[]] * 4


def build_replicated_program(kernel, spmd_axis_name="data"):
    """As in the training step, each data-parallel replica has its own rows and seed."""
    function = build_gradient_function(kernel, KernelOptions(dropout_rate=RATE))
    return jax.jit(jax.vmap(function, spmd_axis_name=spmd_axis_name))


def generate_replicated_arguments(head_size=16, dtype=np.float32):
    arguments = generate_operands(SHORT, LONG, head_size, has_bias=True, dtype=dtype), SHORT, LONG
    return *jax.tree.map(lambda x: np.stack([x, x[::-1]]), arguments), np.array([SEED, 7], np.uint32)


@pytest.mark.parametrize("mesh_shape", [(2, 2, 1), (1, 2, 2)])
def test_sharded_triton_matches_plain_attention(mesh_shape):
    arguments = generate_replicated_arguments()
    actual = build_replicated_program(shard_kernel(TRITON, create_mesh(*mesh_shape)))(*arguments)
    assert_all_close(actual, build_replicated_program(plain_attention, None)(*arguments))


def test_scanned_t5_with_kernel_matches_plain_attention():
    config = tiny_config("t5", encoder_layers=2)
    inputs = pack_sequences([[range(5, 25), [4, 5, 6]], [range(9)]], 2, 32)
    targets = pack_sequences([[[7, 8, 9], [4, 5]], [[6]]], 2, 8)

    def compute_gradient(**options):
        def compute_loss(weights):
            hidden = build_model(config, weights)(inputs, targets, ForwardOptions(seed=SEED, **options))
            return jnp.sum(jnp.sin(hidden) * (targets.segments > 0)[..., None])

        return jax.jit(jax.grad(compute_loss))(tiny_weights(config))

    expected = compute_gradient()
    assert np.abs(expected["encoder/relative_bias"]).max() > 1e-3
    assert_all_close(compute_gradient(kernel=TRITON, scan_layers=True, remat=True), expected)


def test_cudnn_adapter_passes_check():
    kernel = functools.partial(cudnn_attention.fused_attention, implementation="xla")
    assert find_mismatch(kernel, AttentionSpec(16, "float32", has_bias=True), create_mesh(2, 1, 2)) is None


def test_splash_passes_check():
    kernel = functools.partial(splash_attention.fused_attention, interpret=True)
    assert find_mismatch(kernel, AttentionSpec(64, "bfloat16"), create_mesh(1, 1, 1)) is None


@pytest.mark.filterwarnings("ignore:The Pallas Triton backend is deprecated")
@pytest.mark.parametrize(("gpu", "dtype"), [("NVIDIA H100", jnp.bfloat16), ("NVIDIA A100", np.float32)])
def test_triton_kernels_lower_for_cuda(gpu, dtype):
    pytest.importorskip("jax.experimental.pallas.triton", reason="needs JAX 0.11")
    mesh = AbstractMesh((2, 2, 2), AXES, (AxisType.Auto,) * 3, abstract_device=AbstractDevice(gpu, None, "cuda"))
    program = build_replicated_program(shard_kernel(triton_attention.fused_attention, mesh))
    with jax.sharding.use_abstract_mesh(mesh):
        traced = program.trace(*generate_replicated_arguments(64, dtype))
        module_text = traced.lower(lowering_platforms=("cuda",)).as_text()
    assert "xla.gpu.triton" in module_text
    for kernel in "output", "query_gradient", "key_value_gradients", "bias_gradient":
        assert f"attention_compute_{kernel}" in module_text
