"""Jobs on Beam's local runner and on local worker pools."""

import functools
import os

import psutil
import pytest
from etils import epath

from forumsum import UserError
from forumsum.data.parallel import run_on_beam

pytestmark = pytest.mark.slow


@pytest.fixture(autouse=True)
def forbid_grpc_servers(monkeypatch):
    """A regression must fail before it opens a port."""
    monkeypatch.setattr("grpc.server", lambda *args, **kwargs: pytest.fail("A gRPC server was created."))


@pytest.mark.parametrize(
    ("mode", "runner_flags"),
    [
        ("in_memory", []),
        ("multi_threading", []),
        ("multi_threading", ["--runner=DirectRunner"]),
        ("multi_threading", ["--runner=PortableRunner", "--job_endpoint=embed"]),
        ("multi_processing", []),
    ],
)
def test_local_jobs_listen_on_no_port(tmp_path, mode, runner_flags):
    parent_id = os.getpid()

    def count_listening_sockets():
        processes = map(psutil.Process, {parent_id, os.getpid()})
        return sum(socket.status == "LISTEN" for process in processes for socket in process.net_connections())

    def run_job(number):
        return number, count_listening_sockets(), os.getpid() != parent_id

    jobs = [functools.partial(run_job, number) for number in range(3)]
    flags = [f"--direct_running_mode={mode}", "--direct_num_workers=2", *runner_flags]
    expected = [(number, count_listening_sockets(), mode == "multi_processing") for number in range(3)]
    assert run_on_beam("", jobs, tuple[int, int, bool], epath.Path(tmp_path), flags) == expected
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("mode", ["in_memory", "multi_threading", "multi_processing"])
def test_job_error_reaches_caller(tmp_path, mode):
    def fail():
        raise UserError("Row 3 is invalid.")

    with pytest.raises(UserError, match=r"^Row 3 is invalid\.$"):
        run_on_beam("", [fail], int, epath.Path(tmp_path), [f"--direct_running_mode={mode}"])


def test_crashed_worker_is_reported(tmp_path):
    with pytest.raises(UserError, match="--direct_num_workers"):
        run_on_beam("", [lambda: os._exit(1)], int, epath.Path(tmp_path), ["--direct_running_mode=multi_processing"])
