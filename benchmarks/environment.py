"""The environment variables that every contender's process gets."""

import os
from pathlib import Path

SOURCE_ROOT = Path(__file__).resolve().parents[1]


def create_environment(gpu: bool, cache_directory: Path) -> dict[str, str]:
    """One device, huge pages as the `forumsum` command sets them, and all compilation caches in `cache_directory`."""
    environment = {name: value for name, value in os.environ.items() if name != "JAX_COMPILATION_CACHE_DIR"}
    user_cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    return environment | {
        "PYTHONPATH": os.pathsep.join(filter(None, [str(SOURCE_ROOT), os.environ.get("PYTHONPATH")])),
        "GLIBC_TUNABLES": "glibc.malloc.hugetlb=1",
        "JAX_PLATFORMS": "cuda,cpu" if gpu else "cpu",
        "JAX_NUM_CPU_DEVICES": "1",
        "CUDA_VISIBLE_DEVICES": os.environ.get("CUDA_VISIBLE_DEVICES", "0").split(",")[0] if gpu else "",
        "HF_HOME": os.environ.get("HF_HOME", str(user_cache / "huggingface")),
        "XDG_CACHE_HOME": str(cache_directory),
        "CUDA_CACHE_PATH": str(cache_directory / "cuda"),
        "TRITON_CACHE_DIR": str(cache_directory / "triton"),
        "TORCHINDUCTOR_CACHE_DIR": str(cache_directory / "inductor"),
    }
