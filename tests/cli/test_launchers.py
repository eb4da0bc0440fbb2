"""The launch scripts, with stubs for Slurm's and Google's programs."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

pytestmark = pytest.mark.slow

SCRIPTS = Path(__file__).parents[2] / "scripts"
QUOTED_ARGUMENTS = ["--out", "my runs/$(touch x); a", "--gin.TASK_FEATURE_LENGTHS={'inputs': 512}"]


def run_script(script, *arguments, directory, **stubs):
    for name, body in stubs.items():
        (directory / name).write_text(f"#!/usr/bin/env bash\n{body}\n")
        (directory / name).chmod(0o755)
    path = os.pathsep.join([str(directory), str(Path(sys.executable).parent), os.environ["PATH"]])
    return subprocess.run(
        [SCRIPTS / script, *arguments], env=os.environ | {"PATH": path}, cwd=directory, capture_output=True, text=True
    )


def test_gpu_launcher_requires_accelerator(tmp_path):
    result = run_script("launch_gpu.sh", "--model=m", "--data=d", "--out=o", directory=tmp_path)
    assert result.returncode == 1
    assert result.stderr.startswith("forumsum: JAX finds no GPU or TPU.")


def test_slurm_launcher_preserves_arguments(tmp_path):
    result = run_script("launch_slurm.sh", *QUOTED_ARGUMENTS, directory=tmp_path, srun='printf "%s\\n" "${@:3}"')
    expected = ["forumsum", "train", "--cluster", "slurm", "--require-accelerator", *QUOTED_ARGUMENTS]
    assert result.stdout.splitlines() == expected


def test_tpu_launcher_preserves_arguments(tmp_path):
    stubs = {"gcloud": 'last=${*: -1}; bash -c "${last#--command=}"', "forumsum": 'printf "%s\\n" "$@"'}
    result = run_script("launch_tpu.sh", "name", "zone", *QUOTED_ARGUMENTS, directory=tmp_path, **stubs)
    assert result.stdout.splitlines() == ["train", "--cluster", "tpu", "--require-accelerator", *QUOTED_ARGUMENTS]


@pytest.mark.parametrize(("script", "default_fraction"), [("launch_gpu.sh", "0.9"), ("launch_slurm.sh", "0.85")])
@pytest.mark.parametrize("user_variable", [None, "XLA_CLIENT_MEM_FRACTION", "XLA_PYTHON_CLIENT_MEM_FRACTION"])
def test_launcher_sets_only_current_memory_variable(script, default_fraction, user_variable, tmp_path, monkeypatch):
    monkeypatch.delenv("XLA_CLIENT_MEM_FRACTION", raising=False)
    monkeypatch.delenv("XLA_PYTHON_CLIENT_MEM_FRACTION", raising=False)
    if user_variable:
        monkeypatch.setenv(user_variable, "0.5")
    stub = "env | grep '^XLA.*MEM_FRACTION='"
    result = run_script(script, directory=tmp_path, srun=stub, forumsum=stub)
    assert result.stdout == f"XLA_CLIENT_MEM_FRACTION={0.5 if user_variable else default_fraction}\n"
