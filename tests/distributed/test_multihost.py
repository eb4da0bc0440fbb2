"""Two real processes on 127.0.0.1, with two devices each."""

import json
import signal
import time

import pytest
from commands import (
    QUICK,
    get_error_message,
    list_checkpoint_steps,
    list_logged_steps,
    read_rows,
    run_successfully,
    write_rows,
)
from host_processes import start_two_hosts, wait_for_results

pytestmark = pytest.mark.slow

# The command line, with a log of the examples that this process packs for each step.
HOST_SCRIPT = """
import json, sys
from forumsum.cli.main import main
from forumsum.training import data_loader

pack_examples = data_loader.pack_examples
example_log = open(sys.argv[1], "a", buffering=1)
def log_and_pack(examples, *arguments):
    ids = [example.conversation.id for example in examples]
    if all(int(id) < 16 for id in ids):  # The others are packed for the validation loss.
        print(json.dumps(ids), file=example_log)
    return pack_examples(examples, *arguments)
data_loader.pack_examples = log_and_pack
sys.exit(main(sys.argv[2:]))
"""


def start_commands(directory, *commands):
    """With one command, both hosts run it."""
    return start_two_hosts(
        HOST_SCRIPT, lambda index: [directory / f"examples{index}", *commands[index % len(commands)]]
    )


@pytest.fixture(scope="module")
def command(tiny_bart, tmp_path_factory):
    """In the first epoch, host 0 gets only short chats and host 1 only long ones."""
    from forumsum.pipeline.sampler import _derive_seeds, _shuffle_positions

    directory = tmp_path_factory.mktemp("uneven")
    order = list(_shuffle_positions(16, *_derive_seeds([0], 0))[:16])
    chats = [f"Ana: ask at {n:03}" + "\nBo: ok" * (12 if order.index(n % 16) % 2 else 1) for n in range(21)]
    rows = [{"id": str(n), "dialogue": chat, "summary": "Ana agrees."} for n, chat in enumerate(chats)]
    write_rows(directory / "train.jsonl", rows[:16])
    write_rows(directory / "validation.jsonl", rows[16:])
    settings = "BATCH_SIZE=8", "TRAIN_STEPS=12", "EVAL_PERIOD=6", "DROPOUT_RATE=0.0", "Sharding.fsdp=4"
    flags = [f"--gin.{setting}" for setting in (*settings, "LEARNING_RATE=0.01", "Training.microbatch_rows=1")]
    return ["train", "--model", tiny_bart, "--data", directory, *QUICK[1:], *flags]


def test_interrupted_two_host_run_matches_single_host_run(command, tmp_path):
    one, two = tmp_path / "one", tmp_path / "two"
    with start_commands(tmp_path, [*command, "--out", two]) as processes:
        while not (two / "metrics.jsonl").exists() or not (two / "metrics.jsonl").stat().st_size:
            assert all(process.poll() is None for process in processes), wait_for_results(processes)
            time.sleep(0.005)
        processes[1].send_signal(signal.SIGTERM)
        assert [result.status for result in wait_for_results(processes)] == [143, 143]
    assert list_checkpoint_steps(two)[-1] == list_logged_steps(two)[-1] < 12

    first, second = (read_rows(tmp_path / f"examples{host}")[:2] for host in range(2))
    assert sorted(int(id) for step in first + second for id in step) == list(range(16))
    chats = {row["id"]: row["dialogue"] for row in read_rows(command[4] / "train.jsonl")}
    assert [{chats[id].count("\n") for step in host for id in step} for host in (first, second)] == [{1}, {12}]

    with start_commands(tmp_path, [*command, "--out", two]) as processes:
        run_successfully(*command, "--out", one)
        (status, out, err), other = wait_for_results(processes)
    assert status == 0 and "best checkpoint" in out and "4 x cpu" in err, err
    assert (other.status, other.out) == (0, "") and "Step" not in other.err
    assert list_logged_steps(two) == list(range(1, 13))
    for name in ("loss", "gradient_norm", "tokens"):
        actual, expected = ([row[name] for row in read_rows(run / "metrics.jsonl")] for run in (two, one))
        assert actual == pytest.approx(expected, rel=1e-3)
    for file in ("metrics.jsonl", "predictions-6.jsonl", "predictions-12.jsonl"):
        expected_rows = read_rows(one / "validation" / file)
        for row in expected_rows:
            if "loss" in row:  # Two hosts add up the tokens in another order.
                row["loss"] = pytest.approx(row["loss"], rel=1e-3)
        assert read_rows(two / "validation" / file) == expected_rows

    eval_command = ["eval", "--model", two, "--data", command[4], "--json"]
    with start_commands(tmp_path, eval_command) as processes:
        single_host_report = json.loads(run_successfully(*eval_command).out)
        (status, out, err), other = wait_for_results(processes)
    assert (status, other.status, other.out) == (0, 0, ""), err
    assert json.loads(out) == single_host_report and single_host_report["count"] == 5


def test_error_on_one_host_ends_both(command, tmp_path):
    with start_commands(
        tmp_path, [*command, "--out", tmp_path / "a"], [*command, "--out", tmp_path / "b"]
    ) as processes:
        results = wait_for_results(processes)
    assert all(status == 1 and "all hosts share" in err and "Traceback" not in err for status, _, err in results)
    assert not (tmp_path / "a").exists()


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("--require-accelerator", "finds no GPU or TPU"),
        ("--cluster=slurm", "through srun"),
        ("--hosts=2 --host-index=0", "need --coordinator"),
        ("--coordinator=127.0.0.1:1 --hosts=2 --host-index=2", "from 0 to N - 1"),
    ],
)
def test_invalid_host_flags_are_refused(train_command, tmp_path, monkeypatch, flags, cause):
    monkeypatch.delenv("SLURM_STEP_NODELIST", raising=False)
    assert cause in get_error_message(*train_command, "--out", tmp_path, *flags.split())
