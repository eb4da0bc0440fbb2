"""A step's gradient is that of its examples, however they are packed, accumulated and sharded."""

import dataclasses
import functools
import re

import jax
import numpy as np
import optax
import pytest
from parity import load_reference_model
from steps import (
    BATCH_SHAPE,
    PAIRS,
    TOKEN_COUNT,
    assert_same_gradient,
    compute_gradient,
    make_batch,
    make_microbatch,
    make_train_step,
)
from tiny import tiny_config, tiny_model, tiny_weights

from forumsum.distributed.mesh import get_batch_sharding
from forumsum.models.huggingface.exporter import get_tensor_name
from forumsum.models.kernels.triton_attention import fused_attention
from forumsum.models.transformer import ForwardOptions
from forumsum.pipeline.packing import pack_sequences
from forumsum.tokenization.huggingface import write_huggingface_model
from forumsum.training import gradients
from forumsum.training.losses import Microbatch, compute_cross_entropy
from forumsum.training.train_step import Batch

pytestmark = pytest.mark.slow

SMOOTHED_LOSS = functools.partial(compute_cross_entropy, label_smoothing=0.1)


def find_loop_collectives(program_text):
    """Returns the instructions of a compiled program that communicate inside a loop."""
    bodies = re.findall(r"body=(%[\w.-]+)", program_text)
    assert bodies
    computations = [program_text.split(f"\n{body} (")[1].split("\n}\n")[0] for body in bodies]
    return re.findall(r"= (.*) (?:all-reduce|all-gather|reduce-scatter|all-to-all)\(", "\n".join(computations))


@pytest.mark.parametrize("family", ["bart", "flan", "pegasus_x"])
def test_gradient_matches_transformers(family, tmp_path):
    torch = pytest.importorskip("torch")
    write_huggingface_model(tiny_model(family), tmp_path, {})
    model = load_reference_model(tmp_path).requires_grad_()
    model.get_decoder().embed_tokens.padding_idx = None  # Pegasus starts from this id, whose row transformers freezes.
    inputs = pack_sequences([[source] for source, _ in PAIRS], len(PAIRS), 24)
    targets = pack_sequences([[target] for _, target in PAIRS], len(PAIRS), 9)
    labels = torch.tensor(np.where(targets.segments, targets.ids, -100)).long()
    logits = model(torch.tensor(inputs.ids).long(), attention_mask=torch.tensor(inputs.segments), labels=labels).logits
    expected_loss = torch.nn.functional.cross_entropy(logits.transpose(1, 2), labels, label_smoothing=0.1)
    expected_loss.backward()
    torch_gradient = {name.removeprefix("model."): tensor.grad for name, tensor in model.named_parameters()}

    actual = compute_gradient(family)
    expected_gradient = {}
    for name in actual.gradient:
        array = torch_gradient[get_tensor_name(tiny_config(family), name)].numpy()
        expected_gradient[name] = array.T if name.endswith("kernel") else array
    assert_same_gradient(actual, (expected_loss.item(), expected_gradient))


@pytest.mark.parametrize(
    ("family", "options"),
    [
        ("bart", {"mesh_shape": (2, 2, 1), "scan_layers": True}),
        ("flan", {"mesh_shape": (2, 1, 2)}),
        ("flan", {"mesh_shape": (1, 2, 2), "microbatch_count": 2}),
        ("flan", {"remat": True}),
    ],
    ids=str,
)
def test_gradient_is_independent_of_execution(family, options):
    assert_same_gradient(compute_gradient(family, **options), compute_gradient(family))


def test_state_is_sharded():
    train_step = make_train_step(tiny_config("bart"), (1, 2, 2))
    state = train_step.initialize_state(tiny_weights(train_step.architecture))
    for arrays in (state.weights, optax.tree.get(state.optimizer, "mu")):
        assert arrays["encoder/layers/0/ffn/up/kernel"].addressable_shards[0].data.shape == (16, 24)


def test_replicas_all_reduce_only_in_update():
    train_step = make_train_step(tiny_config("bart").with_dropout(0), (2, 1, 1))
    gradient_program, update_program = train_step.get_programs([BATCH_SHAPE])
    assert "all-reduce" not in gradient_program.as_text()
    assert "all-reduce" in update_program.as_text()


@pytest.mark.parametrize("mesh_shape", [(1, 4, 1), (2, 2, 1)], ids=str)
def test_fsdp_loss_loop_has_no_collective(mesh_shape, monkeypatch):
    architecture = tiny_config("bart").with_dropout(0)
    monkeypatch.setattr(gradients, "MAX_CHUNK_LOGITS", 2 * 4 * architecture.vocab_size)
    program = make_train_step(architecture, mesh_shape).get_microbatch_program(BATCH_SHAPE)
    assert find_loop_collectives(program.as_text()) == []


def test_fused_attention_matches_plain_on_mesh():
    kernel = functools.partial(fused_attention, interpret=True)
    plain = compute_gradient("bart", dropout=0.1, mesh_shape=(2, 2, 1))
    assert_same_gradient(compute_gradient("bart", dropout=0.1, mesh_shape=(2, 2, 1), kernel=kernel), plain, 1e-4)
    assert abs(plain.loss - compute_gradient("bart").loss) > 1e-3


def test_bfloat16_keeps_frequent_token_gradient():
    architecture = tiny_config("flan")
    batch = Microbatch(pack_sequences([[[7] * 48]] * 64, 64, 48), pack_sequences([[[7] * 16]] * 64, 64, 16))

    @functools.partial(jax.jit, static_argnums=1)
    def compute_row_gradient(weights, precision):
        _, gradient = gradients.compute_loss_and_gradient(
            architecture, weights, batch, ForwardOptions(), SMOOTHED_LOSS, precision
        )
        return gradient["embedding"][7]

    expected = compute_row_gradient(tiny_weights(architecture), "float32")
    actual = compute_row_gradient(tiny_weights(architecture), "bfloat16")
    assert np.linalg.norm(actual - expected) < 0.1 * np.linalg.norm(expected)


def test_bfloat16_gradient_is_close_and_float32():
    actual = compute_gradient("bart", precision="bfloat16")
    assert {array.dtype for array in actual.gradient.values()} == {np.dtype("float32")}
    assert actual.loss != compute_gradient("bart").loss
    assert_same_gradient(actual, compute_gradient("bart"), 0.05)


def test_chunked_logits_give_same_gradient(monkeypatch):
    expected = compute_gradient("flan")
    architecture = tiny_config("flan")
    weights = tiny_weights(architecture)
    batch = make_microbatch(PAIRS, architecture)
    monkeypatch.setattr(gradients, "MAX_CHUNK_LOGITS", 8 * 4 * architecture.vocab_size)

    @jax.jit
    def compute_sums(weights):
        return gradients.compute_loss_and_gradient(
            architecture, weights, batch, ForwardOptions(), SMOOTHED_LOSS, "float32"
        )

    assert_same_gradient(jax.tree.map(lambda array: array / TOKEN_COUNT, compute_sums(weights)), expected)
    assert f"x16x{architecture.vocab_size}x" not in compute_sums.lower(weights).as_text()


def test_loss_is_mean_over_tokens():
    # With no weights but the output bias, token 5 has a loss of 4 and token 6 a loss of 1 at every position.
    architecture = tiny_config("bart", output_bias=True).with_dropout(0)
    weights = jax.tree.map(np.zeros_like, tiny_weights(architecture))
    weights["output_bias"][:] = -1e4
    weights["output_bias"][5:8] = [-4, -1, np.log(1 - np.exp(-4) - np.exp(-1))]
    train_step = make_train_step(architecture, label_smoothing=0)
    rows = [[[[9], [5] * 2]], [[[9], [6] * 9], [[9], [6] * 7]], [[[9], [6] * 2]]]
    microbatches = [make_microbatch(pairs, architecture) for pairs in rows]
    batch = Batch(jax.device_put(microbatches, get_batch_sharding(train_step.mesh)), 4, 20)
    _, metrics = train_step.run(train_step.initialize_state(weights), batch, 1)
    assert metrics.fetch()["loss"] == pytest.approx((2 * 4 + 18 * 1) / 20)


def test_dropout_depends_on_step_and_microbatch():
    train_step = make_train_step(tiny_config("bart"))
    weights = train_step.initialize_state(tiny_weights(train_step.architecture)).weights
    batch = make_batch(train_step)
    doubled_batch = batch._replace(microbatches=batch.microbatches * 2)

    def compute_loss(batch, step):
        return train_step.accumulate_gradient(weights, batch, step).loss[0]

    first_loss = compute_loss(batch, 1)
    assert compute_loss(batch, 1) == first_loss
    assert compute_loss(batch, 2) != first_loss
    assert abs(compute_loss(doubled_batch, 1) - 2 * first_loss) > 1e-2


@pytest.mark.parametrize("platform", ["cuda", "tpu"])
def test_accelerator_matmuls_are_bfloat16(platform, monkeypatch):
    architecture = dataclasses.replace(tiny_config("original"), encoder_layers=2)
    train_step = make_train_step(architecture, (2, 2, 1), fuse_update=True, precision="bfloat16")
    monkeypatch.setattr(jax, "default_backend", lambda: platform)
    text = train_step.trace_microbatch(BATCH_SHAPE).lower(lowering_platforms=(platform,)).as_text()
    operand_types = re.findall(r"dot_general .*: \((.*)\) ->", text)
    assert len(operand_types) > 40
    assert not [types for types in operand_types if "f32" in types]
