"""Computes the logits of the same examples with our model and with `transformers`."""

import functools

import jax
import numpy as np
import pytest

from forumsum.errors import UserError
from forumsum.models.huggingface.hub import find_model_directory
from forumsum.models.weights import build_model
from forumsum.pipeline.packing import pack_sequences

# Input and target lengths. The first input is longer than T5's maximum relative distance.
_LENGTHS = [(140, 9), (7, 20), (3, 1)]


def generate_examples(config):
    """Returns pairs of input ids and target ids."""
    rng = np.random.default_rng(0)
    bos_ids = [] if config.bos_id is None else [config.bos_id]

    def generate_ids(length):
        return [*bos_ids, *rng.integers(110, 270, length).tolist(), config.eos_id]

    return [(generate_ids(input_length), generate_ids(target_length)) for input_length, target_length in _LENGTHS]


@functools.partial(jax.jit, static_argnums=0)
def logits(config, weights, inputs, targets):
    model = build_model(config, weights)
    return model.head(model(inputs, targets))


def compute_packed_logits(model):
    """Runs all examples in one packed row, with padding after them."""
    config = model.config
    sources, targets = zip(*generate_examples(config), strict=True)
    sources = [config.append_global_tokens(ids) for ids in sources]
    packed_inputs = pack_sequences([sources], 1, 160 + 3 * config.global_tokens)
    packed_targets = pack_sequences([targets], 1, 40)
    packed_logits = np.asarray(logits(config, model.load_weights(), packed_inputs, packed_targets))
    return packed_logits[0, : sum(map(len, targets))]


def load_reference_model(directory):
    torch = pytest.importorskip("torch")
    import transformers

    torch.set_num_threads(1)  # Its threads busy-wait, which is very slow on a loaded machine.
    loader = transformers.AutoModelForSeq2SeqLM
    model, loading_info = loader.from_pretrained(directory, dtype=torch.float32, output_loading_info=True)
    assert not loading_info["missing_keys"]
    return model.eval().requires_grad_(False)


def compute_reference_logits(reference_model, config):
    """Runs each example separately through a `transformers` model."""
    torch = pytest.importorskip("torch")
    with torch.no_grad():
        outputs = [
            reference_model(torch.tensor([source]), labels=torch.tensor([target])).logits[0]
            for source, target in generate_examples(config)
        ]
    return torch.cat(outputs).numpy()


def assert_same_logits(actual, expected):
    assert actual.shape == expected.shape
    assert expected.std() > 0.1
    assert np.abs(actual - expected).max() < 1e-3


def download_or_skip(name):
    try:
        return find_model_directory(name)
    except UserError:
        pytest.skip(f"needs {name} from the Hugging Face hub")


def refusal(function, *arguments, **settings):
    """Returns the message of the short `UserError` that the call must raise."""
    with pytest.raises(UserError) as caught:
        function(*arguments, **settings)
    message = str(caught.value)
    assert message.count("\n") <= 1
    assert len(message) < 450
    return message
