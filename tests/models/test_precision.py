"""The precision of every matmul in the programs lowered for each platform."""

import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from tiny import tiny_config, tiny_weights

from forumsum.models.attention import AttentionMask, PagedKeyValues
from forumsum.models.kernels.interface import KernelOptions
from forumsum.models.kernels.triton_attention import fused_attention
from forumsum.models.layers import CrossAttentionInputs, LayerCache
from forumsum.models.transformer import ForwardOptions
from forumsum.models.weights import build_model, cast_weights
from forumsum.pipeline.packing import pack_sequences
from forumsum.training.gradients import compute_loss_and_gradient
from forumsum.training.losses import Microbatch, compute_cross_entropy

pytestmark = pytest.mark.slow

CASES = [("cuda", "float32", True), ("tpu", "float32", True), ("cuda", "bfloat16", False), ("cpu", "float32", False)]
BATCH = pack_sequences([[[5, 6]]], 1, 16)


@pytest.fixture
def trace_function(platform, monkeypatch):
    """JAX's trace caches do not depend on the patched backend, so they are cleared around each test."""
    monkeypatch.setattr(jax, "default_backend", lambda: platform)
    jax.clear_caches()
    yield lambda function, *arguments: jax.jit(function).trace(*arguments)
    jax.clear_caches()


def get_highest_precision_flags(traced, platform):
    module_text = traced.lower(lowering_platforms=(platform,)).as_text()
    return {"HIGHEST, HIGHEST" in line for line in re.findall(r"stablehlo\.dot_general .*", module_text)}


@pytest.mark.parametrize(("platform", "precision", "expected"), CASES)
def test_loss_and_gradient_precision(trace_function, platform, precision, expected):
    config = tiny_config("t5")

    def compute_gradient(weights, batch):
        return compute_loss_and_gradient(config, weights, batch, ForwardOptions(), compute_cross_entropy, precision)

    traced = trace_function(compute_gradient, tiny_weights(config), Microbatch(BATCH, BATCH))
    assert get_highest_precision_flags(traced, platform) == {expected}


@pytest.mark.parametrize(("platform", "precision", "expected"), CASES)
def test_decoding_precision(trace_function, platform, precision, expected):
    config = tiny_config("pegasus_x")

    def decode_token(weights, batch):
        model = build_model(config, cast_weights(weights, precision))
        (key_values,) = model.compute_cross_attention_kv(model.encode(batch))
        pages = PagedKeyValues.from_key_values(key_values)
        mask = AttentionMask(jnp.ones((1, 1, 16), bool), owners=jnp.zeros(1, int))
        indices = jnp.zeros((1, 1), int)
        cross_inputs = [CrossAttentionInputs(pages, mask)]
        hidden, _ = model.decode(indices, indices, mask, cross_inputs, caches=[LayerCache(pages, indices)])
        return model.head(hidden)

    traced = trace_function(decode_token, tiny_weights(config), BATCH)
    assert get_highest_precision_flags(traced, platform) == {expected}


@pytest.mark.parametrize(("platform", "precision", "expected"), [case for case in CASES if case[0] == "cuda"])
def test_triton_kernel_precision(trace_function, precision, expected):
    def compute_sum(operands):
        arguments = *operands, BATCH.segments, BATCH.segments, None, None, KernelOptions(causal=True)
        return fused_attention(*arguments, interpret=True).sum()

    traced = trace_function(jax.grad(compute_sum), [np.zeros((1, 2, 16, 16), precision)] * 3)
    # The lowered kernels are bytecode, so their matmuls are read from the jaxpr.
    matmuls = re.findall(r"dot_general\[(.*?)\] ", str(traced.jaxpr), re.DOTALL)
    assert len(matmuls) == 9
    assert {"HIGHEST" in parameters for parameters in matmuls} == {expected}
