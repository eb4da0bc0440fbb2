"""Shows the devices, versions and directories that forumsum would use. Fails on an unused GPU or conflicting packages.

example:
  forumsum doctor
"""

import argparse
import importlib.metadata
import json
import os
import platform
import shlex
import shutil
import subprocess
from pathlib import Path

import forumsum
from forumsum.errors import UserError
from forumsum.extras import EXTRA_BY_MODULE, format_install_command, is_installed

_PACKAGES = (
    *("forumsum", "jax", "jaxlib", "flax", "optax", "orbax-checkpoint", "grain", "numpy"),
    *("tensorflow", "tensorflow-datasets", "seqio", "gin-config", "transformers", "tokenizers"),
)
# The t5 package requires these. Each overwrites the files of its release, whose metadata stays installed.
_NIGHTLY_RELEASES = {"tfds-nightly": "tensorflow-datasets", "seqio-nightly": "seqio"}
_MIN_DRIVER_VERSION = 580  # For CUDA 13, which the cuda extra brings.


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="print one JSON object")


def _list_nvidia_gpus() -> list[tuple[str, str]]:
    """Returns the name and the driver version of each GPU."""
    program = shutil.which("nvidia-smi")
    if not program:
        return []
    command = [program, "--query-gpu=name,driver_version", "--format=csv,noheader"]
    result = subprocess.run(command, capture_output=True, text=True, errors="replace")
    if result.returncode:
        return []
    return [line.rpartition(", ")[::2] for line in result.stdout.splitlines()]


def _explain_unused_gpu(driver: str) -> str:
    platforms = os.environ.get("JAX_PLATFORMS")
    if platforms and not {"cuda", "gpu"} & set(platforms.split(",")):
        return f"JAX_PLATFORMS is {platforms}. Unset it."
    if os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1"):
        return "CUDA_VISIBLE_DEVICES hides it. Unset that."
    if not (is_installed("jax_cuda13_plugin") or is_installed("jax_cuda12_plugin")):
        return f"the cuda extra is missing. Run: {format_install_command('cuda')}"
    if is_installed("jax_cuda13_plugin") and int(driver.partition(".")[0]) < _MIN_DRIVER_VERSION:
        return f"CUDA 13 needs driver {_MIN_DRIVER_VERSION} or later, and this is {driver}. Update the driver."
    return "JAX's CUDA plugin did not start. Unset LD_LIBRARY_PATH, which may hold another CUDA, and read JAX's error."


def _inspect_devices() -> tuple[dict[str, str], str | None]:
    """Returns the report's rows on devices, and the problem if there is one."""
    import jax

    from forumsum.distributed.devices import (
        describe_devices,
        get_default_precision,
        get_device_memory,
        get_training_precision,
    )

    gpus = _list_nvidia_gpus()
    rows = {"NVIDIA GPUs": ", ".join(f"{name} (driver {driver})" for name, driver in gpus) or "none"}
    try:
        backend = jax.default_backend()
    except RuntimeError as error:
        return rows, f"JAX cannot start: {str(error).splitlines()[0]}"
    rows |= {"JAX uses": describe_devices(), "memory of each": f"{get_device_memory() / 2**30:.1f} GiB"}
    rows |= {
        "precision": f"{get_training_precision(768)} to train a base-size model, {get_default_precision()} to decode"
    }
    if gpus and backend == "cpu":
        return rows, f"There is a GPU, but JAX does not use it: {_explain_unused_gpu(gpus[0][1])}"
    return rows, None


def _get_version(distribution: str) -> str | None:
    try:
        return importlib.metadata.version(distribution)
    except importlib.metadata.PackageNotFoundError:
        return None


def _describe_nightly_conflict() -> str | None:
    """Names the nightly builds that are installed, with the commands that restore their releases."""
    nightlies = [name for name in _NIGHTLY_RELEASES if _get_version(name)]
    if not nightlies:
        return None
    releases = [_NIGHTLY_RELEASES[name] for name in nightlies]
    requirements = [f"{name}=={version}" if (version := _get_version(name)) else name for name in releases]
    uninstall = shlex.join(["pip", "uninstall", "-y", *nightlies])
    reinstall = shlex.join(["pip", "install", "--force-reinstall", "--no-deps", *requirements])
    return (
        f"{' and '.join(nightlies)}, which `pip install t5` installs, overwrote the files of {' and '.join(releases)}. "
        f"Run: {uninstall} && {reinstall}"
    )


def _get_directories() -> dict[str, str]:
    from huggingface_hub.constants import HF_HUB_CACHE

    from forumsum.data.seqio.environment import get_tfds_data_dir
    from forumsum.distributed.devices import get_compilation_cache_directory

    directories = {
        "prepared tasks": get_tfds_data_dir(),
        "hub models": HF_HUB_CACHE,
        "compiled programs": get_compilation_cache_directory(),
    }
    return directories | {"shipped gin files": str((Path(forumsum.__file__).parent / "t5x_configs").resolve())}


def run(args: argparse.Namespace) -> None:
    devices, device_problem = _inspect_devices()
    problem = "\n".join(filter(None, [device_problem, _describe_nightly_conflict()])) or None
    versions = {name: _get_version(name) or "not installed" for name in _PACKAGES}
    versions |= {name: version for name in _NIGHTLY_RELEASES if (version := _get_version(name))}
    report = {
        "devices": devices,
        "versions": {"python": platform.python_version()} | versions,
        "extras": {
            x: "installed" if is_installed(module) else format_install_command(x)
            for module, x in EXTRA_BY_MODULE.items()
        },
        "folders": _get_directories(),
    }
    if args.json:
        print(json.dumps(report | {"problem": problem}))
    else:
        for title, rows in report.items():
            print(title, *(f"  {name:21}{value}" for name, value in rows.items()), sep="\n")
    if problem:
        raise UserError(problem)
