import dataclasses
from pathlib import Path

import numpy as np
import pytest

from forumsum.configuration.huggingface_names import GENERATE_ARGUMENTS, TRAINING_ARGUMENTS
from forumsum.configuration.validation import validate_config
from forumsum.errors import UserError
from forumsum.training.config import Job, Training
from forumsum.training.gin_config import CONFIG_CLASSES


def test_paths_and_numpy_scalars_are_converted():
    job = validate_config(Job(Path("o"), "d", training=Training(steps=np.int64(3))))
    assert repr(job) == repr(Job("o", "d", training=Training(steps=3)))


@pytest.mark.parametrize("fields", [{"steps": 0}, {"loss": 3}, {"callbacks": [print]}, {"optimizer": "lion"}])
def test_invalid_value_names_its_field(fields):
    with pytest.raises(UserError, match=rf"Training\.{next(iter(fields))} cannot be"):
        validate_config(Job("o", "d", training=Training(**fields)))


def test_in_memory_data_is_neither_consumed_nor_printed():
    rows = iter([{"dialogue": "private"}])
    assert validate_config(Job("o", rows)).data is rows
    with pytest.raises(UserError, match=r"Job\.out") as error:
        validate_config(Job(list(rows), "d"))
    assert "private" not in str(error.value)


@pytest.mark.parametrize("config_class", CONFIG_CLASSES.values())
def test_constructor_explains_huggingface_name(config_class):
    with pytest.raises(UserError, match=r"num_train_epochs.*Training\.epochs"):
        config_class(num_train_epochs=3)


def test_huggingface_equivalents_exist():
    settings = {f"{name}.{field.name}" for name, cls in CONFIG_CLASSES.items() for field in dataclasses.fields(cls)}
    equivalents = [*TRAINING_ARGUMENTS.values(), *GENERATE_ARGUMENTS.values()]
    assert {equivalent.setting for equivalent in equivalents if equivalent.setting} - settings == set()
