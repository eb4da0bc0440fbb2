"""Connects the processes of a multi-host job, and divides a machine's GPUs between its processes."""

import fcntl
import hashlib
import os
import tempfile
from pathlib import Path
from typing import IO, Literal

import jax

from forumsum.errors import UserError
from forumsum.extras import require_extra


def _disable_preemption_service() -> None:
    """It would swallow a SIGTERM that arrives before the first step."""
    jax.config.update("jax_enable_preemption_service", False)


def initialize_cluster(cluster: Literal["slurm", "tpu"]) -> None:
    """Lets JAX find the other hosts. Raises UserError if this process is not part of such a cluster."""
    if cluster == "slurm" and "SLURM_STEP_NODELIST" not in os.environ:
        raise UserError("--cluster slurm needs the variables that srun sets. Start this through srun.")
    if cluster == "tpu":
        require_extra("libtpu", "--cluster tpu")
    _disable_preemption_service()
    # JAX distinguishes the kinds of TPU cluster by itself.
    jax.distributed.initialize(cluster_detection_method="slurm" if cluster == "slurm" else None)


def _count_visible_gpus() -> int:
    """Counts NVIDIA GPUs without initializing JAX's backend, which would allocate memory on all of them."""
    visible_devices = os.environ.get("CUDA_VISIBLE_DEVICES")
    if visible_devices is None:
        return len(list(Path("/dev").glob("nvidia[0-9]*")))
    return len([device for device in visible_devices.split(",") if device.strip() not in ("", "-1")])


def divide_gpus(gpu_count: int, local_hosts: list[int], host_index: int) -> range:
    """Returns the GPU indices of `host_index`, one of the `local_hosts` that share `gpu_count` GPUs equally.

    Raises:
        UserError: If there are fewer GPUs than processes.
    """
    gpus_per_host = gpu_count // len(local_hosts)
    if not gpus_per_host:
        raise UserError(
            f"{len(local_hosts)} processes run on this machine, which has {gpu_count} GPU(s). Start at most one for "
            "each GPU, or set CUDA_VISIBLE_DEVICES= to use none."
        )
    first_gpu = local_hosts.index(host_index) * gpus_per_host
    return range(first_gpu, first_gpu + gpus_per_host)


def _open_host_registry(coordinator: str) -> IO[bytes]:
    """Opens the file in which each process of the job that sees the same GPUs locks the byte at its host index."""
    key = f"{os.getuid()} {coordinator} {os.environ.get('CUDA_VISIBLE_DEVICES')}"
    path = Path(tempfile.gettempdir()) / f"forumsum-hosts-{hashlib.sha256(key.encode()).hexdigest()[:16]}"
    return os.fdopen(os.open(path, os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW, 0o600), "r+b")


def _is_registered(registry: IO[bytes], host_index: int) -> bool:
    try:
        fcntl.lockf(registry, fcntl.LOCK_SH | fcntl.LOCK_NB, 1, host_index)
    except (BlockingIOError, PermissionError):
        return True
    return False


def _connect(coordinator: str, host_count: int, host_index: int) -> None:
    """Returns once all processes have connected."""
    _disable_preemption_service()
    jax.distributed.initialize(
        coordinator, host_count, host_index, cluster_detection_method="deactivate", coordinator_bind_address=coordinator
    )


def initialize_with_coordinator(coordinator: str, host_count: int, host_index: int) -> None:
    """Connects to the other processes. Those on one machine divide its GPUs, unless the user has assigned them.

    Args:
        coordinator: The HOST:PORT on which host 0 listens.
        host_count: The number of processes.
        host_index: This process's index.
    """
    gpu_count = _count_visible_gpus()
    if not gpu_count or os.environ.keys() & {"JAX_LOCAL_DEVICE_IDS", "JAX_CUDA_VISIBLE_DEVICES"}:
        _connect(coordinator, host_count, host_index)
        return
    with _open_host_registry(coordinator) as registry:
        fcntl.lockf(registry, fcntl.LOCK_EX | fcntl.LOCK_NB, 1, host_index)
        _connect(coordinator, host_count, host_index)
        local_hosts = [index for index in range(host_count) if index == host_index or _is_registered(registry, index)]
        is_cpu_only = os.environ.get("JAX_PLATFORMS") == "cpu"
        if len(local_hosts) > 1 and not (is_cpu_only and gpu_count < len(local_hosts)):
            gpu_indices = divide_gpus(gpu_count, local_hosts, host_index)
            jax.config.update("jax_cuda_visible_devices", ",".join(map(str, gpu_indices)))
        jax.devices()  # This waits for all processes, so each has read the registry before a lock is released.
