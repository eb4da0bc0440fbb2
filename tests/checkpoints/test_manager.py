"""Retention, metadata and restoring, on one small array."""

import jax
import numpy as np
import optax
import pytest
from commands import list_checkpoint_steps

from forumsum.checkpoints.manager import CheckpointManager
from forumsum.checkpoints.manifest import CheckpointMetadata, CheckpointSelection
from forumsum.checkpoints.run_directory import RunDirectory

pytestmark = pytest.mark.slow

LOWEST_LOSS = CheckpointSelection("loss", "min")


def make_state(step):
    weights = {"kernel": jax.numpy.full(8, step, np.float32)}
    return weights, weights


def open_manager(directory, keep_count=2):
    return CheckpointManager(RunDirectory(directory), LOWEST_LOSS, keep_count)


@pytest.mark.parametrize(("keep_count", "expected_steps"), [(1, [2, 5]), (3, [2, 3, 4, 5])])
def test_latest_and_best_checkpoints_are_kept_across_restart(tmp_path, keep_count, expected_steps):
    for losses_by_step in ({1: 2.0, 2: 1.0, 3: 1.0}, {4: float("nan"), 5: 3.0}):
        with open_manager(tmp_path, keep_count) as manager:
            for step, loss in losses_by_step.items():
                manager.save(step, make_state(step))
                manager.set_metrics(step, {"loss": loss})
            manager.finalize()
            assert manager.best_step == 2
    assert list_checkpoint_steps(tmp_path) == expected_steps


def test_old_checkpoints_are_deleted_during_training(tmp_path):
    with open_manager(tmp_path) as manager:
        for step in range(1, 5):
            manager.save(step, make_state(step))
    assert list_checkpoint_steps(tmp_path) == [3, 4]


@pytest.mark.parametrize(("failed_step", "expected_step"), [(5, 2), (6, 4)])
def test_diverged_checkpoint_is_not_restored(tmp_path, failed_step, expected_step):
    with open_manager(tmp_path, keep_count=1) as manager:
        for step in (2, 4):
            manager.save(step, make_state(step))
        manager.discard_diverged(failed_step)
    with open_manager(tmp_path) as manager:
        weights, _ = manager.restore(make_state(0))
    assert weights["kernel"].tolist() == [expected_step] * 8


def test_checkpoint_inherits_alpha_but_not_metrics(tmp_path):
    with open_manager(tmp_path) as manager:
        manager.save(1, make_state(1))
        manager.set_alpha(1, 1.5)
        manager.set_metrics(1, {"loss": 2.0})
        manager.save(2, make_state(2))
    run_directory = RunDirectory(tmp_path)
    assert run_directory.read_metadata(1) == CheckpointMetadata({"loss": 2.0}, 1, alpha=1.5, alpha_step=1)
    assert run_directory.read_metadata(2) == CheckpointMetadata(None, 1, alpha=1.5, alpha_step=1)


@pytest.mark.parametrize("file_name", ["checksums.json", "metadata.json"])
def test_missing_bookkeeping_file_is_corruption(tmp_path, file_name):
    with open_manager(tmp_path) as manager:
        manager.save(1, make_state(1))
    assert RunDirectory(tmp_path).find_corruption(1) is None
    (tmp_path / "checkpoints/1" / file_name).unlink()
    assert file_name in RunDirectory(tmp_path).find_corruption(1)


def test_optimizer_state_without_arrays_is_restored(tmp_path):
    weights, _ = make_state(1)
    state = (weights, optax.sgd(0.1).init(weights))
    with open_manager(tmp_path) as manager:
        manager.save(1, state)
    with open_manager(tmp_path) as manager:
        assert jax.tree.structure(manager.restore(state)) == jax.tree.structure(state)


def test_checkpoint_of_four_devices_is_restored_on_two(tmp_path):
    def make_sharding(device_count):
        return jax.NamedSharding(jax.sharding.Mesh(jax.devices()[:device_count], ("fsdp",)), jax.P("fsdp"))

    values = np.arange(8, dtype=np.float32)
    tree = {"kernel": jax.device_put(values, make_sharding(4))}
    abstract_tree = {"kernel": jax.ShapeDtypeStruct(values.shape, values.dtype, sharding=make_sharding(2))}
    with open_manager(tmp_path) as manager:
        manager.save(1, (tree, tree))
    with open_manager(tmp_path) as manager:
        for restored in manager.restore((abstract_tree, abstract_tree)):
            assert restored["kernel"].sharding == make_sharding(2)
            assert restored["kernel"].tolist() == values.tolist()
