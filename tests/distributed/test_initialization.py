"""The start of a multi-host job: GPU assignment, the first collective and the compilation cache."""

import json

import pytest
from host_processes import start_two_hosts, wait_for_results

from forumsum import UserError
from forumsum.distributed.initialization import divide_gpus

HOST_SCRIPT = """
import argparse, json, os, time
import jax
from forumsum.cli.host_flags import add_host_flags, join_hosts
from forumsum.distributed import devices, multihost

parser = argparse.ArgumentParser()
parser.add_argument("download_seconds", type=float)
add_host_flags(parser)
args = parser.parse_args()
with join_hosts(args) as is_primary, multihost.propagate_errors():
    multihost.run_primary_first(lambda: time.sleep(args.download_seconds if is_primary else 0))
    devices.configure_jax()
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
    jax.jit(jax.numpy.cos)(1.0)
    directory = devices.get_compilation_cache_directory()
    multihost.all_gather_object(None)
    file_names = os.listdir(directory) if os.path.isdir(directory) else []
    print(json.dumps({"gpus": jax.config.read("jax_cuda_visible_devices"), "cache_files": file_names}), flush=True)
"""
GLOO_CONNECT_TIMEOUT_SECONDS = 30


def make_machine_environment(directory):
    """Returns the variables of a machine with four GPUs whose local disk is `directory`."""
    directory.mkdir()
    cache_directory = str(directory / "cache")
    return {"CUDA_VISIBLE_DEVICES": "4,5,6,7", "TMPDIR": str(directory), "JAX_COMPILATION_CACHE_DIR": cache_directory}


def run_hosts(download_seconds, get_environment):
    with start_two_hosts(HOST_SCRIPT, lambda index: [str(download_seconds)], get_environment) as processes:
        results = wait_for_results(processes)
    assert [result.status for result in results] == [0, 0], results
    return [json.loads(result.out) for result in results]


@pytest.mark.slow
def test_hosts_on_one_machine_wait_for_download_and_share_gpus_and_cache(tmp_path):
    environment = make_machine_environment(tmp_path / "machine")
    reports = run_hosts(GLOO_CONNECT_TIMEOUT_SECONDS + 8, lambda index: environment)
    assert [report["gpus"] for report in reports] == ["0,1", "2,3"]
    for report in reports:
        assert any(name.startswith("jit_cos") for name in report["cache_files"])
        assert not any("probe" in name for name in report["cache_files"])


@pytest.mark.slow
def test_hosts_on_separate_machines_keep_all_gpus_and_disable_unshared_cache(tmp_path):
    reports = run_hosts(0, lambda index: make_machine_environment(tmp_path / str(index)))
    assert reports == [{"gpus": "all", "cache_files": []}] * 2


def test_local_hosts_get_equal_disjoint_gpus():
    assert [list(divide_gpus(8, [4, 5, 7], host)) for host in (4, 5, 7)] == [[0, 1], [2, 3], [4, 5]]


def test_more_processes_than_gpus_is_refused():
    with pytest.raises(UserError, match="CUDA_VISIBLE_DEVICES"):
        divide_gpus(1, [0, 1], 0)
