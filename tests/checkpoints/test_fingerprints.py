import shutil

import numpy as np
import pytest
from commands import get_error_message
from safetensors.numpy import load_file, save_file

from forumsum.checkpoints import fingerprints
from forumsum.checkpoints.fingerprints import compute_fingerprint
from forumsum.checkpoints.loading import load_model


def change_last_embedding_row(model_directory):
    weights = load_file(model_directory / "model.safetensors")
    max(weights.values(), key=len)[-1] += 1
    save_file(weights, model_directory / "model.safetensors", {"format": "pt"})


def test_every_value_name_and_shape_changes_fingerprint():
    variants = [{"a": np.zeros((3, 4))}, {"b": np.zeros((3, 4))}, {"a": np.zeros((4, 3))}]
    variants += [{"a": row.reshape(3, 4)} for row in np.eye(12)]
    assert len({compute_fingerprint(weights).full for weights in variants}) == len(variants)


def test_fingerprint_ignores_key_order_and_memory_layout():
    matrix, scalar = np.arange(12.0).reshape(3, 4), np.array(1.0)
    expected = compute_fingerprint({"a": matrix, "b": scalar})
    assert compute_fingerprint({"b": scalar, "a": np.asfortranarray(matrix)}) == expected


@pytest.mark.slow
def test_model_is_hashed_again_only_after_its_files_change(tiny_bart, tmp_path, monkeypatch):
    calls = []
    monkeypatch.setattr(fingerprints, "compute_fingerprint", lambda x: calls.append(x) or compute_fingerprint(x))
    model_directory = shutil.copytree(tiny_bart, tmp_path / "model")
    original = load_model(model_directory).get_fingerprint()
    assert load_model(model_directory).get_fingerprint() == original
    assert len(calls) == 1
    change_last_embedding_row(model_directory)
    assert load_model(model_directory).get_fingerprint().full != original.full


@pytest.mark.slow
def test_resume_is_refused_after_initial_weights_change(finished_run, train_command, tiny_bart, tmp_path):
    run_directory = shutil.copytree(finished_run, tmp_path / "run")
    model_directory = shutil.copytree(tiny_bart, tmp_path / "model")
    change_last_embedding_row(model_directory)
    command = [model_directory if word == tiny_bart else word for word in train_command]
    assert "initial weights" in get_error_message(*command, "--out", run_directory)
