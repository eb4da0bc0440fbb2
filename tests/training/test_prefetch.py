"""Preparing batches in a thread and in worker processes."""

import multiprocessing
import os
import signal
import sys
import time
from types import SimpleNamespace

import pytest

from forumsum.errors import UserError
from forumsum.training import prefetch


@pytest.fixture
def automatic_workers(monkeypatch):
    monkeypatch.setattr(prefetch, "_count_automatic_workers", lambda: 2)
    monkeypatch.setattr(prefetch, "_STEPS_PER_MEASUREMENT", 4)
    monkeypatch.setattr(prefetch, "_MIN_REMAINING_SECONDS", 0)


@pytest.mark.slow
def test_slow_thread_hands_over_to_workers(automatic_workers):
    def read(step):
        time.sleep(0.05)
        if step == 19:
            raise UserError("shard 7 is damaged")
        return step, os.getpid()

    batches = prefetch.prefetch_steps(read, range(3, 20), buffer_size=2)
    results = [next(batches) for _ in range(6)]
    worker_ids = {process_id for _, process_id in results[4:]}
    assert {process_id for _, process_id in results[:4]} == {os.getpid()}
    assert len(worker_ids - {os.getpid()}) == 2

    for process_id in worker_ids:
        os.kill(process_id, signal.SIGTERM)
    results += [next(batches) for _ in range(10)]
    assert [step for step, _ in results] == list(range(3, 19))
    with pytest.raises(UserError, match="shard 7"):
        next(batches)
    assert not worker_ids & {process.pid for process in multiprocessing.active_children()}


def test_fast_thread_starts_no_worker(automatic_workers):
    results = []
    for result in prefetch.prefetch_steps(lambda step: (step, os.getpid()), range(1, 10), buffer_size=2):
        results.append(result)
        time.sleep(0.02)
    assert results == [(step, os.getpid()) for step in range(1, 10)]


@pytest.mark.parametrize(
    ("main_module", "expected"),
    [({"__file__": "bin/forumsum"}, 8), ({"__file__": "forumsum/__main__.py"}, 8), ({}, 8), ({"__file__": "a.py"}, 0)],
)
def test_user_script_gets_no_automatic_workers(main_module, expected, monkeypatch):
    monkeypatch.setitem(sys.modules, "__main__", SimpleNamespace(**main_module))
    monkeypatch.setattr(os, "cpu_count", lambda: 64)
    assert prefetch._count_automatic_workers() == expected
