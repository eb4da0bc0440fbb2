"""Exclusive locks that a killed process does not keep: a file lock on a disk, and a lease in a bucket."""

import contextlib
import logging
import threading
import time
import uuid
from typing import Any, Protocol

import filelock
from etils import epath

from forumsum.errors import UserError
from forumsum.storage.error_handling import translate_storage_errors
from forumsum.storage.paths import is_remote

log = logging.getLogger(__name__)

LEASE_SECONDS = 60.0
"""A lease expires if it is not renewed for this long."""
_RENEWALS_PER_LEASE = 6
_POLLS_PER_LEASE = 60


class Lock(Protocol):
    def acquire(self) -> bool:
        """Returns False if a live process holds the lock."""

    def is_held(self) -> bool:
        """Returns whether this process still holds the lock."""

    def release(self) -> None: ...


class _FileLock:
    """The operating system releases it when its process exits."""

    def __init__(self, path: epath.Path) -> None:
        self._lock = filelock.FileLock(path, thread_local=False)

    def acquire(self) -> bool:
        try:
            self._lock.acquire(timeout=0)
        except filelock.Timeout:
            return False
        return True

    def is_held(self) -> bool:
        return self._lock.is_locked

    def release(self) -> None:
        self._lock.release()


class _Lease:
    """The holder repeatedly writes its token to one object.

    Every write is conditional on the generation that it replaces, so only one of two processes succeeds, and no two
    machines' clocks are compared. A process that was suspended or disconnected can lose the lease.
    """

    def __init__(self, path: epath.Path) -> None:
        import tensorstore

        self._path = path
        self._token = uuid.uuid4().hex.encode()
        self._released = threading.Event()
        self._renewal_thread = threading.Thread(target=self._renew_until_released, daemon=True)
        with self._translate_errors():
            self._store = tensorstore.KvStore.open(f"{path.parent}/").result()

    def acquire(self) -> bool:
        initial = self._read()
        if initial.value:
            log.warning("%s is locked. Waiting up to %d s for the lock to expire.", self._path.parent, LEASE_SECONDS)
        current = initial
        deadline = time.monotonic() + LEASE_SECONDS
        while current.value and time.monotonic() < deadline:
            time.sleep(LEASE_SECONDS / _POLLS_PER_LEASE)
            current = self._read()
            if current.value and current.stamp.generation != initial.stamp.generation:
                return False
        self._compare_and_swap(current, self._token)
        if not self.is_held():
            return False
        self._renewal_thread.start()
        return True

    def is_held(self) -> bool:
        return bool(self._read().value == self._token)

    def release(self) -> None:
        self._released.set()
        self._renewal_thread.join()
        self._write_if_held(None)

    def _renew_until_released(self) -> None:
        while not self._released.wait(LEASE_SECONDS / _RENEWALS_PER_LEASE):
            self._write_if_held(self._token)

    def _translate_errors(self) -> contextlib.AbstractContextManager[None]:
        return translate_storage_errors(f"Cannot use the lock {self._path}", "Check the network and your credentials.")

    def _read(self) -> Any:
        with self._translate_errors():
            return self._store.read(self._path.name).result()

    def _compare_and_swap(self, expected: Any, value: bytes | None) -> None:
        with self._translate_errors():
            self._store.write(self._path.name, value, if_equal=expected.stamp.generation).result()

    def _write_if_held(self, value: bytes | None) -> None:
        with contextlib.suppress(UserError):  # If the bucket stays unreachable, the next save reports it.
            current = self._read()
            if current.value == self._token:
                self._compare_and_swap(current, value)


def create_lock(path: epath.Path) -> Lock:
    """Returns a lock, not yet acquired, that is stored in the file or object `path`."""
    return _Lease(path) if is_remote(path) else _FileLock(path)
