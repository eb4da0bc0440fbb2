"""The registry of model families, and the defaults that `Architecture` takes from it."""

import dataclasses
import json
import pickle
import subprocess
import sys

import jax.numpy as jnp
import msgspec
import numpy as np
import pytest
from commands import QUICK, run_successfully
from parity import refusal
from tiny import tiny_config, tiny_model, tiny_weights

from forumsum import Summarizer
from forumsum.configuration.validation import validate_config
from forumsum.models.config import Architecture
from forumsum.models.families import registry
from forumsum.models.families.base import DropoutAxes, ModelFamily
from forumsum.models.families.registry import get_model_family, register_model_family
from forumsum.models.transformer import ForwardOptions
from forumsum.models.weights import build_model
from forumsum.pipeline.packing import pack_sequences
from forumsum.tokenization.huggingface import import_model, write_huggingface_model
from forumsum.tokenization.preprocessor import Text
from forumsum.training.gin_config import load_job

CHAT_BART = get_model_family("bart").derive("chat_bart", architecture={"activation": "relu"}, prefix="chat: ")


@pytest.fixture(autouse=True)
def registered_families(monkeypatch):
    families = dict(registry._families)
    monkeypatch.setattr(registry, "_families", families)
    return families


def create_model(family):
    model = tiny_model("bart")
    return dataclasses.replace(model, config=dataclasses.replace(model.config, family=family))


def test_omitted_fields_take_family_defaults():
    bart = Architecture(family="bart")
    assert (bart.norm_first, bart.positions, bart.bos_id, bart.encoder_layers) == (False, "learned", 0, 6)
    assert Architecture("t5").positions == "relative"
    assert vars(Architecture()) == {field.name: field.default for field in dataclasses.fields(Architecture)}


def test_explicit_field_wins_even_if_it_equals_pegasus_default():
    config = Architecture(family="bart", norm_first=True, bos_id=None)
    assert (config.norm_first, config.bos_id, config.positions) == (True, None, "learned")


def test_replace_keeps_values():
    assert vars(dataclasses.replace(Architecture(), family="t5")) == vars(Architecture()) | {"family": "t5"}


def test_family_object_is_stored_by_name():
    config = Architecture(family=CHAT_BART)
    assert (config.family, config.activation, config.positions) == ("chat_bart", "relu", "learned")
    assert config == Architecture(family="chat_bart")
    assert get_model_family(config) is CHAT_BART


def test_stored_architecture_loads_without_family(registered_families):
    config = Architecture(family=CHAT_BART)
    del registered_families["chat_bart"]
    assert msgspec.json.decode(msgspec.json.encode(config), type=Architecture) == config
    assert pickle.loads(pickle.dumps(config)) == config
    assert validate_config(config) == config
    assert "chat_bart" in refusal(get_model_family, config)


def test_registering_again_replaces_user_family():
    register_model_family(CHAT_BART)
    register_model_family(dataclasses.replace(CHAT_BART, prefix="new: "))
    assert Text().resolve(create_model("chat_bart")).prefix == "new: "


@pytest.mark.parametrize(
    ("call", "expected"),
    [
        (lambda: Architecture(family="bert"), "'bert'"),
        (lambda: Architecture(family=3), "ModelFamily"),
        (lambda: Architecture(family=ModelFamily("typo", {"head": 2})), "heads"),
        (lambda: register_model_family(ModelFamily("bart")), "'bart'"),
        (lambda: CHAT_BART.derive("other", model_type="other"), "model_class"),
    ],
)
def test_invalid_family_is_rejected(call, expected):
    assert expected in refusal(call)


@pytest.mark.slow
@pytest.mark.parametrize("reference", ["'chat_bart'", "@get_chat_bart()"])
def test_family_from_gin(reference):
    import gin

    if reference.startswith("@"):
        with gin.config.interactive_mode():
            gin.external_configurable(lambda: CHAT_BART, "get_chat_bart")
    else:
        register_model_family(CHAT_BART)
    bindings = ["MODEL = @Architecture()", f"Architecture.family = {reference}", "Architecture.encoder_layers = 12"]
    job = load_job([], [*bindings, "MODEL_DIR = 'run'", "MIXTURE_OR_TASK_NAME = 'data'"])
    assert job.model == Architecture(family=CHAT_BART, encoder_layers=12)


@pytest.mark.slow
def test_architecture_import_does_not_import_jax():
    code = "import sys, forumsum.models.config; sys.exit('jax' in sys.modules or 'numpy' in sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)


@pytest.mark.slow
def test_replaced_family_changes_dropout():
    config = dataclasses.replace(tiny_config("bart").with_dropout(0.5), family=CHAT_BART)
    model = build_model(config, tiny_weights(config))
    batch = pack_sequences([[range(8)]], 1, 8)
    options = ForwardOptions(seed=jnp.uint32(1))
    before = model.encode(batch, options)
    register_model_family(dataclasses.replace(CHAT_BART, dropout_axes=DropoutAxes(attention=(1,))))
    assert not np.allclose(model.encode(batch, options), before)


@pytest.mark.slow
def test_export_records_family_that_shares_a_model_type(tmp_path, registered_families):
    model = create_model(CHAT_BART)
    write_huggingface_model(model, tmp_path, {})
    assert json.loads((tmp_path / "config.json").read_text())["model_type"] == "bart"
    assert import_model(tmp_path, "export").config == model.config
    del registered_families["chat_bart"]
    assert import_model(tmp_path, "export").config == dataclasses.replace(model.config, family="bart")


def test_family_without_mapping_cannot_be_exported(tmp_path):
    assert "huggingface" in refusal(write_huggingface_model, create_model(ModelFamily("local")), tmp_path, {})


@pytest.mark.slow
def test_run_summarizes_without_its_family(chat_splits, tmp_path, registered_families):
    write_huggingface_model(create_model(CHAT_BART), tmp_path, {})
    flags = ["--model", tmp_path, "--data", chat_splits, "--validation=none", "--gin.TRAIN_STEPS=1", *QUICK]
    run_successfully("train", *flags, "--out", tmp_path / "run")
    expected = Summarizer.load(tmp_path / "run").summarize("Ana: ok")
    del registered_families["chat_bart"]
    summarizer = Summarizer.load(tmp_path / "run")
    assert (summarizer.model.config.family, summarizer.text.prefix) == ("chat_bart", "chat: ")
    assert summarizer.summarize("Ana: ok") == expected
