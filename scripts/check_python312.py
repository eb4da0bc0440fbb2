"""Trains, evaluates and summarizes with a tiny model from the source tree on Python 3.12, without TensorFlow.

That is the environment of many GPU hosts. Run this with the Python of the environment that scripts/test.py creates.
"""

import json
import os
import subprocess
import tempfile
import tomllib
from pathlib import Path

from environment import ROOT, run_uv
from packaging.requirements import Requirement

ENVIRONMENT = ROOT / ".venv-3.12"
TENSORFLOW_PACKAGES = {"tensorflow", "tensorflow-text", "tensorflow-datasets", "seqio"}
# The version of the `cuda` extra.
GPU_JAX = "jax<0.12"
CREATE_MODEL = """
import importlib.util, sys, tiny
assert sys.version_info[:2] == (3, 12) and importlib.util.find_spec("tensorflow") is None
tiny.write_tiny_model("model", "bart")
"""


def install_dependencies() -> None:
    declared = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["dependencies"]
    requirements = [line for line in declared if Requirement(line).name not in TENSORFLOW_PACKAGES]
    run_uv("venv", "--allow-existing", "--no-project", "--python", "3.12", ENVIRONMENT)
    run_uv("pip", "install", "--python", ENVIRONMENT, "--constraint", "constraints.txt", GPU_JAX, *requirements)


def run_python(directory: Path, *arguments: str) -> str:
    variables = {"PYTHONPATH": f"{ROOT}{os.pathsep}{ROOT / 'tests'}", "XDG_CACHE_HOME": str(directory / "cache")}
    command = [str(ENVIRONMENT / "bin/python"), *arguments]
    return subprocess.check_output(command, cwd=directory, env=os.environ | variables, text=True)


def check_commands(directory: Path) -> None:
    expected = "Ana agrees."
    rows = [{"dialogue": f"Ana: ask at {number:03}\nBo: ok", "summary": expected} for number in range(8)]
    (directory / "chats.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    run_python(directory, "-c", CREATE_MODEL)

    def run_command(line: str) -> str:
        return run_python(directory, "-m", "forumsum", *line.split())

    run_command(
        "train --model model --data chats.jsonl --out run --validation none --gin.TRAIN_STEPS=60 "
        "--gin.LEARNING_RATE=0.02 --gin.Decoding.beams=1 --gin.Decoding.max_length=8"
    )
    rouge = json.loads(run_command("eval --model run --data chats.jsonl --json"))["rouge1"]
    summaries = {
        json.loads(line)["summary"] for line in run_command("summarize --model run chats.jsonl --json").splitlines()
    }
    if rouge != 100 or summaries != {expected}:
        raise SystemExit(
            f"Expected ROUGE-1 100 and the summary {expected!r} on Python 3.12. Got {rouge} and {summaries}."
        )


if __name__ == "__main__":
    install_dependencies()
    with tempfile.TemporaryDirectory() as scratch:
        check_commands(Path(scratch))
    print("train, eval and summarize run from the source tree on Python 3.12.")
