"""Runs the GPU benchmark command on the CPU at a tiny size, so that a fault in it costs no GPU time."""

import importlib.util
import os
import subprocess
import sys
from pathlib import Path

import pytest
from commands import read_rows

SCRIPT = Path(__file__).parents[2] / "benchmarks" / "gpu.py"


@pytest.mark.slow
@pytest.mark.skipif(not importlib.util.find_spec("accelerate"), reason="needs the `benchmarks` extra")
def test_rehearsal_measures_every_contender(tiny_bart, chat_splits, tmp_path):
    flags = ["--epochs=0.8", "--batch-size=4", "--validations=2", "--beams=2", "--max-length=8", "--random-weights"]
    command = [sys.executable, SCRIPT, chat_splits, "--model", tiny_bart, "--out", tmp_path, "--rehearse", *flags]
    # PyTorch's threads spin while they wait, which is slow when the contenders outnumber the cores.
    result = subprocess.run(command, env=os.environ | {"OMP_NUM_THREADS": "1"}, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr

    records = read_rows(tmp_path / "results.jsonl")
    assert [(record["benchmark"], record["contender"].split(",")[0]) for record in records] == [
        *((name, library) for name in ("job", "matmul", "decode", "train") for library in ("forumsum", "transformers")),
        ("full-rows", "forumsum"),
    ]
    for job in records[:2]:
        assert (job["steps"], len(job["validations"])) == (4, 2)
    # A renamed module would move its time to "setup and other" without an error.
    phases = records[0]["phases"]
    assert {"imports", "training steps", "length penalty", "test decoding"} <= phases.keys()
    assert sum(phases.values()) == pytest.approx(records[0]["seconds"], rel=0.25)
