"""Prepares the batches of future steps in a thread, or in Grain's worker processes where a thread is too slow.

A batch depends only on its step, so the choice changes no result, and can change in the middle of a run.
"""

import contextlib
import logging
import multiprocessing
import os
import signal
import sys
import threading
import time
from collections.abc import Callable, Generator
from pathlib import Path

import grain

log = logging.getLogger(__name__)

_STEPS_PER_MEASUREMENT = 32
_MAX_THREAD_UTILIZATION = 0.5  # The thread shares the GIL with the training loop.
_MIN_REMAINING_SECONDS = 60  # Workers take several seconds to start.
_MAX_AUTOMATIC_WORKERS = 8


def _count_automatic_workers() -> int:
    """Returns 0 under a user's script: each worker imports it again, and it may lack a `__main__` guard."""
    main_file = Path(getattr(sys.modules["__main__"], "__file__", "")).name
    if main_file not in ("", "__main__.py", "forumsum"):
        return 0
    worker_count = min((os.cpu_count() or 1) // 2, _MAX_AUTOMATIC_WORKERS)
    return worker_count if worker_count > 1 else 0


def _exit_with_parent() -> None:
    multiprocessing.parent_process().join()  # type: ignore[union-attr]
    os._exit(1)


def _initialize_worker(worker_index: int, worker_count: int) -> None:
    # A terminal or a job scheduler signals the whole process group, and the trainer still has a checkpoint to save.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    threading.Thread(target=_exit_with_parent, daemon=True).start()


def _iterate[T](
    read: Callable[[int], T], steps: range, buffer_size: int, worker_count: int
) -> Generator[T, None, None]:
    dataset = grain.MapDataset.source(steps).map(read)
    if worker_count:
        prefetched = dataset.to_iter_dataset(grain.ReadOptions(num_threads=0, prefetch_buffer_size=0))
        # Batches go through pipes, because a container's shared memory is often only 64 MB.
        options = grain.experimental.DatasetOptions(min_shm_size=sys.maxsize)
        prefetched = grain.experimental.WithOptionsIterDataset(prefetched, options).mp_prefetch(
            grain.MultiprocessingOptions(num_workers=worker_count, per_worker_buffer_size=buffer_size),
            worker_init_fn=_initialize_worker,
        )
    else:
        prefetched = dataset.to_iter_dataset(grain.ReadOptions(num_threads=1, prefetch_buffer_size=buffer_size))
    with contextlib.closing(iter(prefetched)) as batches:
        yield from batches


def _iterate_until_thread_is_slow[T](
    read: Callable[[int], T], steps: range, buffer_size: int
) -> Generator[T, None, range]:
    """Yields batches from a thread while it keeps up with the device, and returns the remaining steps."""

    def read_and_time(step: int) -> tuple[T, float]:
        start_time = time.perf_counter()
        return read(step), time.perf_counter() - start_time

    read_seconds = 0.0
    measurement_start = time.perf_counter()
    with contextlib.closing(_iterate(read_and_time, steps, buffer_size, worker_count=0)) as timed_batches:
        for done_count, (batch, seconds) in enumerate(timed_batches, 1):
            yield batch
            read_seconds += seconds
            if done_count % _STEPS_PER_MEASUREMENT:
                continue
            elapsed_seconds = time.perf_counter() - measurement_start
            remaining_seconds = (len(steps) - done_count) * elapsed_seconds / _STEPS_PER_MEASUREMENT
            if read_seconds > _MAX_THREAD_UTILIZATION * elapsed_seconds and remaining_seconds > _MIN_REMAINING_SECONDS:
                return steps[done_count:]
            read_seconds = 0.0
            measurement_start = time.perf_counter()
    return range(0)


def prefetch_steps[T](
    read: Callable[[int], T], steps: range, buffer_size: int, worker_count: int | None = None
) -> Generator[T, None, None]:
    """Yields `read(step)` for each of `steps`, in order. Closing the generator stops the thread or the workers.

    Args:
        read: A pure function. For worker processes, cloudpickle must be able to serialize it.
        steps: The steps to read.
        buffer_size: How many batches the thread, or each worker, prepares in advance.
        worker_count: The number of worker processes. 0 is one thread. None starts with a thread, and changes to
            workers if that thread is busy more than half of the time.
    """
    if worker_count is None:
        worker_count = _count_automatic_workers()
        if worker_count:
            steps = yield from _iterate_until_thread_is_slow(read, steps, buffer_size)
            if steps:
                log.info("Preparing batches in %d worker processes from step %d on.", worker_count, steps[0])
    if steps:
        yield from _iterate(read, steps, buffer_size, min(worker_count, len(steps)))
