"""Communication between the processes of one job. With a single process, nothing is sent.

Every message goes through `all_gather_object`, which all hosts call in the same order from their main threads. A host
that fails sends its error in place of its next message, so that no other host is left waiting.
"""

import contextlib
import logging
import os
import threading
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import jax
import msgspec
import numpy as np
from jax.sharding import NamedSharding, PartitionSpec

from forumsum.errors import UserError

log = logging.getLogger(__name__)

_LENGTH_BYTES = 4
_SHORT_MESSAGE_BYTES = 252  # Messages up to this size take one collective.
# Long enough for any download or tokenization. JAX's heartbeats detect a host that has died.
_BARRIER_TIMEOUT_MILLISECONDS = 7 * 24 * 3600 * 1000
_ERROR_DELIVERY_TIMEOUT_SECONDS = 120
_PROPAGATED_ATTRIBUTE = "was_sent_to_all_hosts"

type _Failure = str | int | None
"""An error message, an exit status, or None."""


def is_primary() -> bool:
    """Returns whether this is host 0, which writes every file except its peers' parts of a checkpoint."""
    return jax.process_index() == 0


def get_host_shard[T](items: Sequence[T]) -> Sequence[T]:
    return items[jax.process_index() :: jax.process_count()]


def _wait_for_all_hosts() -> None:
    """Waits on the coordination service, because device collectives have deadlines that a download can exceed.

    The first collective must connect within 30 seconds on CPUs (Gloo), and within 10 minutes on GPUs.
    """
    from orbax.checkpoint.multihost import get_barrier_sync_fn

    get_barrier_sync_fn()(key="forumsum:all_gather_object", timeout_ms=_BARRIER_TIMEOUT_MILLISECONDS)


def _all_gather_bytes(message: bytes, capacity: int = _SHORT_MESSAGE_BYTES) -> list[bytes]:
    from jax.experimental.multihost_utils import process_allgather

    local_frame = len(message).to_bytes(_LENGTH_BYTES) + message[:capacity].ljust(capacity)
    frames = [row.tobytes() for row in process_allgather(np.frombuffer(local_frame, np.uint8))]
    lengths = [int.from_bytes(frame[:_LENGTH_BYTES]) for frame in frames]
    if max(lengths) > capacity:
        return _all_gather_bytes(message, 1 << max(lengths).bit_length())
    return [frame[_LENGTH_BYTES : _LENGTH_BYTES + length] for frame, length in zip(frames, lengths, strict=True)]


def _exchange_messages(value: Any, failure: _Failure) -> list[tuple[Any, _Failure]]:
    local_message = msgspec.msgpack.encode((value, failure))
    _wait_for_all_hosts()
    return [msgspec.msgpack.decode(message) for message in _all_gather_bytes(local_message)]


def all_gather_object(value: Any) -> list[Any]:
    """Returns each host's `value`, after a round trip through MessagePack if there are several hosts.

    Raises:
        UserError: If another host has failed within `propagate_errors`. SystemExit if it has got a signal.
    """
    if jax.process_count() == 1:
        return [value]
    messages = _exchange_messages(value, None)
    for host_index, (_, failure) in enumerate(messages):
        if failure is not None:
            error = SystemExit(failure) if isinstance(failure, int) else UserError(f"Host {host_index}: {failure}")
            setattr(error, _PROPAGATED_ATTRIBUTE, True)
            raise error
    return [host_value for host_value, _ in messages]


def was_propagated(error: BaseException) -> bool:
    """Returns whether all hosts are exiting because of `error`."""
    if hasattr(error, _PROPAGATED_ATTRIBUTE):
        return True
    return error.__context__ is not None and was_propagated(error.__context__)


def _exit_without_peers(error: BaseException) -> None:
    """JAX terminates the other hosts once this one has exited."""
    log.error("Exiting, although the other hosts do not respond: %r", error)
    os._exit(1)


def _send_error(error: BaseException) -> None:
    setattr(error, _PROPAGATED_ATTRIBUTE, True)
    exit_status: int | str | None = None
    if isinstance(error, KeyboardInterrupt):
        exit_status = 130
    elif isinstance(error, SystemExit):
        exit_status = error.code
    # The other hosts never receive the error if they wait for this one elsewhere, such as within Orbax.
    timer = threading.Timer(_ERROR_DELIVERY_TIMEOUT_SECONDS, _exit_without_peers, [error])
    timer.start()
    try:
        _exchange_messages(None, exit_status if isinstance(exit_status, int) else str(error))
    finally:
        timer.cancel()


@contextlib.contextmanager
def propagate_errors() -> Iterator[None]:
    """Makes all hosts exit the block together, also if only one gets a user error or a signal."""
    try:
        yield
    except (UserError, OSError, SystemExit, KeyboardInterrupt) as error:
        if jax.process_count() > 1 and not was_propagated(error):
            _send_error(error)
        raise
    all_gather_object(None)


def run_on_primary[T](action: Callable[[], T]) -> T:
    """Runs `action` on the primary host, and returns its result, which must be plain data, on all hosts."""
    result = action() if is_primary() else None
    return all_gather_object(result)[0]  # type: ignore[no-any-return]


def run_primary_first[T](action: Callable[[], T]) -> T:
    """Runs `action` on the primary host, and then on the others, which find what it has downloaded or written."""
    if not is_primary():
        all_gather_object(None)
        return action()
    result = action()
    all_gather_object(None)
    return result


def replicate[T](tree: T) -> T:
    """Returns arrays that may be sharded across hosts as complete copies that this host can use alone."""
    sharding = getattr(jax.tree.leaves(tree)[0], "sharding", None)
    if not isinstance(sharding, NamedSharding) or sharding.is_fully_addressable:
        return tree
    all_gather_object(None)  # Receives the error of a host that has failed, and would not join the transfer.
    replicated_tree = jax.device_put(tree, NamedSharding(sharding.mesh, PartitionSpec()))
    return jax.tree.map(lambda array: array.addressable_data(0), replicated_tree)  # type: ignore[no-any-return]
