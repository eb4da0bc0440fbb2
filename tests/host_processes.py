"""Starts the two processes of a multi-host job on 127.0.0.1, with two CPU devices each."""

import contextlib
import os
import socket
import subprocess
import sys
from typing import NamedTuple


class ProcessResult(NamedTuple):
    status: int
    out: str
    err: str


@contextlib.contextmanager
def start_two_hosts(script, get_arguments, get_environment=lambda index: {}):
    """Runs the Python `script` with `get_arguments(index)` and the flags that connect the hosts."""
    with socket.create_server(("127.0.0.1", 0)) as free_socket:
        coordinator = f"127.0.0.1:{free_socket.getsockname()[1]}"
    processes = []
    try:
        for index in range(2):
            flags = ["--coordinator", coordinator, "--hosts=2", f"--host-index={index}"]
            process = subprocess.Popen(
                [sys.executable, "-c", script, *get_arguments(index), *flags],
                env=os.environ | {"JAX_NUM_CPU_DEVICES": "2"} | get_environment(index),
                stdout=subprocess.PIPE,
                stderr=subprocess.PIPE,
                text=True,
            )
            processes.append(process)
        yield processes
    finally:
        for process in processes:
            process.kill()


def wait_for_results(processes):
    results = []
    for process in processes:
        out, err = process.communicate(timeout=280)
        results.append(ProcessResult(process.returncode, out, err))
    return results
