import atexit
import logging
import os
import shutil
import tempfile
from pathlib import Path

import hypothesis
import pytest

os.environ.setdefault("JAX_PLATFORMS", "cpu")
os.environ["JAX_NUM_CPU_DEVICES"] = "4"

# Tests neither read nor fill the user's caches, except the hub's. Workers and subprocesses inherit the one folder.
if "FORUMSUM_TEST_HOME" not in os.environ:
    home = os.environ["FORUMSUM_TEST_HOME"] = tempfile.mkdtemp(prefix="forumsum-tests-")
    atexit.register(shutil.rmtree, home, ignore_errors=True)
    os.environ.setdefault("HF_HOME", str(Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache") / "huggingface"))
    os.environ["HF_HOME"] = os.path.expanduser(os.environ["HF_HOME"])
    os.environ["XDG_CACHE_HOME"], os.environ["TFDS_DATA_DIR"] = f"{home}/cache", f"{home}/tfds"

pytest.register_assert_rewrite("commands")

hypothesis.settings.register_profile("quick", derandomize=True, deadline=None, max_examples=60, database=None)
hypothesis.settings.load_profile("quick")


@pytest.fixture(scope="session")
def shared_data():
    """The folder of real data beside the checkout, which is not part of the project."""
    folder = Path(__file__).resolve().parents[2] / "shared" / "data"
    if not folder.is_dir():
        pytest.skip("needs the real data in ../shared/data")
    return folder


@pytest.fixture(autouse=True)
def _notices_reach_caplog():
    """The command line takes over the package's logger; give it back after each test."""
    yield
    log = logging.getLogger("forumsum")
    log.handlers, log.propagate = [], True
    log.setLevel(logging.NOTSET)


@pytest.fixture(scope="session")
def tiny_bart(tmp_path_factory):
    from tiny import write_tiny_model

    return write_tiny_model(tmp_path_factory.mktemp("models") / "bart", "bart")


@pytest.fixture(scope="session")
def chat_splits(tmp_path_factory):
    """A folder of 20, 4 and 7 rows. All chats are equally long, so all runs on them share their compiled shapes."""
    from commands import write_chats

    folder = tmp_path_factory.mktemp("chats")
    for split, numbers in {"train": range(20), "validation": range(20, 24), "test": range(24, 31)}.items():
        write_chats(folder / f"{split}.jsonl", numbers)
    return folder


@pytest.fixture(scope="session")
def train_command(tiny_bart, chat_splits):
    """Six steps, validated at 3 and 6. It lacks only --out."""
    from commands import QUICK

    return ["train", "--model", tiny_bart, "--data", chat_splits, *QUICK, "--gin.TRAIN_STEPS=6", "--gin.EVAL_PERIOD=3"]


@pytest.fixture(scope="session")
def finished_run(train_command, tmp_path_factory):
    """The folder of `train_command`. Copy it to change it."""
    from commands import run_successfully

    folder = tmp_path_factory.mktemp("runs") / "finished"
    run_successfully(*train_command, "--out", folder)
    return folder


@pytest.fixture(scope="session")
def fitted_run(tiny_bart, chat_splits, tmp_path_factory):
    """A run with no validation that has learnt its data by heart: it answers "Ana agrees." to anything."""
    from commands import QUICK, run_successfully

    folder = tmp_path_factory.mktemp("runs") / "fitted"
    settings = "--gin.TRAIN_STEPS=60", "--gin.LEARNING_RATE=0.02", "--validation=none"
    run_successfully("train", "--model", tiny_bart, "--data", chat_splits, "--out", folder, *QUICK, *settings)
    return folder


@pytest.fixture(scope="module")
def browser():
    """Headless Chromium through Playwright, which can reach 127.0.0.1 and nothing else."""
    from playwright.sync_api import sync_playwright

    program = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)
    if program is None:
        pytest.skip("needs chromium on PATH")
    flags = ["--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1", "--disable-quic", "--no-proxy-server"]
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program, args=flags)
