"""The flags that make several processes one job. Without them, nothing looks for a cluster."""

import argparse
import atexit
import contextlib
import logging
import os
import sys
from collections.abc import Iterator

from forumsum.errors import UserError


def add_host_flags(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("several hosts")
    discovery = group.add_mutually_exclusive_group()
    discovery.add_argument("--cluster", choices=["slurm", "tpu"], help="let JAX find the other hosts of this cluster")
    discovery.add_argument(
        "--coordinator", metavar="HOST:PORT", help="where host 0 listens, with --hosts and --host-index"
    )
    group.add_argument("--hosts", type=int, metavar="N", help="how many processes there are")
    group.add_argument("--host-index", type=int, metavar="I", help="which of them this is, counted from 0")
    group.add_argument("--require-accelerator", action="store_true", help="fail if JAX finds neither GPU nor TPU")


def _initialize_hosts(args: argparse.Namespace) -> None:
    from forumsum.distributed.initialization import initialize_cluster, initialize_with_coordinator

    if args.cluster:
        initialize_cluster(args.cluster)
        return
    if args.hosts is None or args.host_index is None or not 0 <= args.host_index < args.hosts:
        raise UserError("--coordinator needs --hosts N, and a --host-index from 0 to N - 1.")
    port = (args.coordinator or "").rpartition(":")[2]
    if not port.isdecimal():
        raise UserError("--hosts and --host-index need --coordinator HOST:PORT, the address of host 0.")
    initialize_with_coordinator(args.coordinator, args.hosts, args.host_index)


def _exit_immediately(status: int) -> None:
    sys.stderr.flush()
    os._exit(status)


@contextlib.contextmanager
def join_hosts(args: argparse.Namespace) -> Iterator[bool]:
    """Connects to the other hosts, if the flags name any. Yields whether this is the primary host."""
    import jax

    from forumsum.distributed import multihost

    if args.cluster or (args.coordinator, args.hosts, args.host_index) != (None, None, None):
        _initialize_hosts(args)
        # The libraries that connect the hosts print to descriptor 1, where only results belong.
        sys.stdout = open(os.dup(1), "w", encoding="utf-8")  # noqa: SIM115
        os.dup2(2, 1)
    if args.require_accelerator and jax.default_backend() == "cpu":
        raise UserError("JAX finds no GPU or TPU. `forumsum doctor` says why, and what to install.")
    if not multihost.is_primary():
        logging.getLogger("forumsum").setLevel(logging.ERROR)
    try:
        yield multihost.is_primary()
    except Exception as error:
        if jax.process_count() > 1 and not multihost.was_propagated(error):
            # JAX would wait five minutes for the others, which are waiting for this host.
            atexit.register(_exit_immediately, 1)
        raise
