"""Corrupt checkpoints and token stores."""

import shutil
from pathlib import Path

import numpy as np
import pytest
from commands import (
    get_error_message,
    list_checkpoint_steps,
    read_file_contents,
    read_rows,
    read_weight_bytes,
    run_successfully,
)
from etils import epath
from stores import example, stored

from forumsum import UserError
from forumsum.pipeline.token_store import StoreReader


def zero_block(path):
    """Zeroes 4 KB in the middle of the file, and returns the new content."""
    content = path.read_bytes()
    # Optimizer state has runs of zeros, which the block must not lie within.
    start = min(len(content) - len(content[len(content) // 2 :].lstrip(b"\0")), len(content) - 4096)
    damaged_content = content[:start] + bytes(4096) + content[start + 4096 :]
    assert len(damaged_content) == len(content) and damaged_content != content
    path.write_bytes(damaged_content)
    return damaged_content


def find_largest_file(directory):
    return max((path for path in directory.rglob("*") if path.is_file()), key=lambda path: path.stat().st_size)


@pytest.fixture
def run_copy(finished_run, tmp_path):
    return Path(shutil.copytree(finished_run, tmp_path / "run"))


@pytest.mark.slow
def test_load_rejects_zeroed_weights(run_copy, tmp_path):
    zero_block(find_largest_file(run_copy / "checkpoints/6/weights"))
    error = get_error_message("export", run_copy / "checkpoints/6", tmp_path / "out")
    assert "checkpoints/6" in error and "checksum" in error


@pytest.mark.slow
def test_load_does_not_need_optimizer_state(run_copy, finished_run):
    shutil.rmtree(run_copy / "checkpoints/6/optimizer")
    assert read_weight_bytes(run_copy / "checkpoints/6") == read_weight_bytes(finished_run / "checkpoints/6")


@pytest.mark.slow
@pytest.mark.parametrize("item", ["weights", "optimizer"])
def test_resume_falls_back_to_previous_checkpoint(run_copy, finished_run, train_command, item):
    path = find_largest_file(run_copy / "checkpoints/6" / item)
    damaged_content = zero_block(path)
    notices = run_successfully(*train_command, "--out", run_copy).err
    assert "step 6 is damaged" in notices and "Resuming after step 3." in notices
    assert read_weight_bytes(run_copy / "checkpoints/6") == read_weight_bytes(finished_run / "checkpoints/6")
    assert read_rows(run_copy / "validation/metrics.jsonl") == read_rows(finished_run / "validation/metrics.jsonl")
    moved_path = run_copy / "damaged/step-6-1" / path.relative_to(run_copy / "checkpoints/6")
    assert moved_path.read_bytes() == damaged_content


@pytest.mark.slow
def test_resume_without_intact_checkpoint_changes_nothing(run_copy, train_command):
    zero_block(find_largest_file(run_copy / "checkpoints/6/weights"))
    find_largest_file(run_copy / "checkpoints/3/optimizer").unlink()
    expected = read_file_contents(run_copy)
    error = get_error_message(*train_command, "--out", run_copy)
    assert "step 6" in error and "step 3" in error
    assert read_file_contents(run_copy) == expected


@pytest.mark.slow
def test_run_without_validation_keeps_fallback_checkpoint(train_command, tmp_path):
    run_successfully(*train_command, "--out", tmp_path, "--validation=none", "--gin.CHECKPOINT_PERIOD=2")
    assert list_checkpoint_steps(tmp_path) == [4, 6]


@pytest.fixture
def unread_records(tmp_path):
    return StoreReader(epath.Path(tmp_path), stored(tmp_path, map(example, range(500))).records.part)


@pytest.mark.parametrize("offset", [0, 30, 5000, -10, -1])
def test_flipped_bit_in_store_index_is_detected(unread_records, tmp_path, offset):
    path = tmp_path / "task-00000.npy"
    content = bytearray(path.read_bytes())
    content[offset] ^= 1
    path.write_bytes(content)
    with pytest.raises(UserError, match=path.name):
        unread_records.read_shard_index(0)


def test_index_without_checksum_opens_unless_zeroed(unread_records, tmp_path):
    path = tmp_path / "task-00000.npy"
    np.save(path, expected := np.load(path))  # As version 0.3.0 wrote it.
    assert np.array_equal(unread_records.read_shard_index(0), expected)
    zero_block(path)
    with pytest.raises(UserError, match=path.name):
        unread_records.read_shard_index(0)


def test_modified_record_is_detected(unread_records, tmp_path):
    path = tmp_path / "task-00000.array_record"
    path.write_bytes(path.read_bytes().replace(b"item 77", b"item 78"))
    assert unread_records[76] == example(76)
    with pytest.raises(UserError, match=f"{path.name} is missing or damaged"):
        unread_records[77]
