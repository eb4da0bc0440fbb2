"""The keys of format 2, and the migration from format 1. tests/test_format_1.py runs commands on the same fixtures."""

import json
import shutil
from pathlib import Path

import pytest
from commands import read_file_contents

from forumsum import UserError
from forumsum.checkpoints import run_directory
from forumsum.checkpoints.loading import load_model
from forumsum.checkpoints.run_directory import RunDirectory

FIXTURES = Path(__file__).parents[1] / "fixtures"


@pytest.fixture
def old_run(tmp_path):
    return shutil.copytree(FIXTURES / "format_1/run", tmp_path / "run")


@pytest.fixture
def upgraded_run(old_run):
    upgrade_run(old_run)
    return old_run


def upgrade_run(path):
    RunDirectory(path).upgrade_format(RunDirectory(path).read_manifest())


def edit_json(path, key, edit):
    document = json.loads(path.read_text())
    *parent_keys, last_key = key.split(".")
    parent = document
    for parent_key in parent_keys:
        parent = parent[int(parent_key) if parent_key.isdecimal() else parent_key]
    edit(parent, last_key)
    path.write_text(json.dumps(document))


def assert_stored_values(path):
    model = load_model(path)
    assert (model.text.prefix, model.text.view, model.text.input_length) == ("summarize ", "narrated", 48)
    assert (model.decoding.beams, model.decoding.alpha, model.decoding.no_repeat_ngram) == (2, 1.5, 0)
    assert model.step == 40
    assert model.metrics["mean_rouge"] == pytest.approx((83.478 + 77.226 + 74.783) / 3, abs=1e-3)


@pytest.mark.slow
def test_loading_format_1_writes_nothing(old_run):
    expected = read_file_contents(old_run)
    assert_stored_values(old_run)
    assert load_model(old_run).model.load_weights()
    assert read_file_contents(old_run) == expected


@pytest.mark.slow
def test_upgraded_run_needs_no_log_file(upgraded_run):
    for name in ("alphas.jsonl", "metrics.jsonl", "validation/metrics.jsonl"):
        (upgraded_run / name).unlink()
    assert_stored_values(upgraded_run)


def test_migrated_manifest_has_stored_keys_of_format_2(upgraded_run):
    """If this fails after a field was added or renamed, stored runs need a new format. Do not edit the fixture."""
    expected = json.loads((FIXTURES / "format_2/run.json").read_text())
    assert json.loads((upgraded_run / "run.json").read_text()) == expected


@pytest.mark.slow
def test_interrupted_upgrade_leaves_valid_run(old_run, monkeypatch):
    write_json = run_directory.write_json

    def fail_for_manifest(path, document):
        if path.name == "run.json":
            raise KeyboardInterrupt
        write_json(path, document)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(run_directory, "write_json", fail_for_manifest)
        upgrade_run(old_run)
    assert_stored_values(old_run)
    upgrade_run(old_run)
    assert_stored_values(old_run)


@pytest.mark.slow
@pytest.mark.parametrize("key", ["extra", "text.extra", "decoding.extra", "architecture.extra", "history.0.extra"])
def test_unknown_key_is_refused(upgraded_run, key):
    edit_json(upgraded_run / "run.json", key, lambda parent, name: parent.update({name: 1}))
    with pytest.raises(UserError, match=key):
        load_model(upgraded_run)


@pytest.mark.slow
@pytest.mark.parametrize("key", ["text", "text.prefix", "decoding.alpha", "architecture.norm", "selection.direction"])
def test_missing_key_does_not_fall_back_to_default(upgraded_run, key):
    edit_json(upgraded_run / "run.json", key, dict.pop)
    with pytest.raises(UserError, match=key):
        load_model(upgraded_run)


def test_format_1_without_settings_is_refused(old_run):
    edit_json(old_run / "run.json", "settings.Text", dict.pop)
    with pytest.raises(UserError, match="Text"):
        RunDirectory(old_run).read_manifest()


@pytest.mark.slow
def test_custom_strategy_is_named_but_not_imported(upgraded_run):
    description = {"name": "no_such_package.Strategy"}
    edit_json(upgraded_run / "run.json", "decoding.strategy", lambda parent, name: parent.update({name: description}))
    model = load_model(upgraded_run)
    assert (model.decoding.strategy, model.custom_strategy) == ("beam", "no_such_package.Strategy")
