"""Real processes that are killed at random. FORUMSUM_KILLS=20 makes it the long version."""

import os
import random
import subprocess
import sys
import time

import pytest
from commands import QUICK, list_logged_steps, read_rows, read_weight_bytes, run_successfully, write_chats
from etils import epath

from forumsum.checkpoints.loading import load_model
from forumsum.pipeline.dataset import Dataset
from forumsum.tokenization.preprocessor import Text

pytestmark = pytest.mark.slow

KILLS = int(os.environ.get("FORUMSUM_KILLS", 3))
STEPS = 4 * KILLS


@pytest.fixture(scope="module")
def command(tiny_bart, tmp_path_factory):
    """A mixture of two tasks, with the model's own dropout."""
    directory = tmp_path_factory.mktemp("mixture")
    model = load_model(tiny_bart).model
    files = write_chats(directory / "few.jsonl", range(5)), write_chats(directory / "many.jsonl", range(5, 30))
    mixture = Dataset(str(files[0]))
    mixture.sources += Dataset(str(files[1])).sources
    mixture.write_store(epath.Path(directory / "store"), model, Text(), Text())
    assert model.config.dropout
    settings = "--gin.CHECKPOINT_PERIOD=2", f"--gin.TRAIN_STEPS={STEPS}", "--gin.EVAL_PERIOD=6"
    return ["train", "--model", tiny_bart, "--data", directory / "store", *QUICK, *settings]


def start_process(*arguments, **environment):
    return subprocess.Popen([sys.executable, "-m", "forumsum", *arguments], env=os.environ | environment)


def test_repeatedly_killed_run_matches_uninterrupted_run(command, tmp_path):
    uninterrupted_run = tmp_path / "uninterrupted"
    killed_run = tmp_path / "killed"
    rng = random.Random(0)
    kills_during_save = 0
    run_successfully(*command, "--out", uninterrupted_run)

    def count_steps():
        return (killed_run / "metrics.jsonl").read_text().count("\n") if (killed_run / "metrics.jsonl").exists() else 0

    def is_saving():
        return any("tmp" in name for name in os.listdir(killed_run / "checkpoints"))

    for kill in range(KILLS):
        target_step = 3 * kill + rng.randint(2, 4)
        process = start_process(*command, "--out", killed_run)
        target_step = max(target_step, count_steps() + 1)
        deadline = time.monotonic() + (rng.uniform(1, 6) if kill % 5 == 4 else 250)
        # Every fifth kill comes at any time of the start. Of the others, every second waits for a save.
        while time.monotonic() < deadline and (count_steps() < target_step or (kill % 2 == 0 and not is_saving())):
            assert process.poll() is None
            time.sleep(0.002)
        delay = rng.uniform(0, 0.1)
        if kill % 2:
            time.sleep(delay)
        process.kill()
        assert process.wait() == -9
        kills_during_save += is_saving()

    run_successfully(*command, "--out", killed_run)
    print(f"{kills_during_save} of {KILLS} kills came during a save.")
    assert kills_during_save and list_logged_steps(killed_run) == list(range(1, STEPS + 1))
    assert read_weight_bytes(f"{killed_run}/checkpoints/{STEPS}") == read_weight_bytes(
        f"{uninterrupted_run}/checkpoints/{STEPS}"
    )
    assert read_rows(killed_run / "validation/metrics.jsonl") == read_rows(
        uninterrupted_run / "validation/metrics.jsonl"
    )


def test_run_of_four_devices_resumes_on_two_with_same_examples(command, tmp_path):
    """Without dropout, other examples would change the losses. A constant schedule is independent of TRAIN_STEPS."""
    settings = "DROPOUT_RATE=0.0", "Training.schedule=constant", "Training.warmup_steps=0", "Sharding.data=1"
    command = [*command, "--validation=none", *(f"--gin.{setting}" for setting in settings)]
    run_successfully(*command, "--gin.TRAIN_STEPS=6", "--out", tmp_path / "four")
    assert "4 x cpu" in run_successfully(*command, "--gin.TRAIN_STEPS=3", "--out", tmp_path / "two").err
    assert (
        start_process(*command, "--gin.TRAIN_STEPS=6", "--out", tmp_path / "two", JAX_NUM_CPU_DEVICES="2").wait() == 0
    )
    actual, expected = ([row["loss"] for row in read_rows(tmp_path / run / "metrics.jsonl")] for run in ("two", "four"))
    assert actual == pytest.approx(expected, rel=1e-5)
