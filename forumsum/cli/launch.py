"""The entry point of the `forumsum` program.

XLA maps fresh memory for each step's temporaries. In 4 KiB pages, faulting that in can take a third of a step on a CPU,
and glibc reads the switch for huge pages only when a process starts.
"""

import atexit
import gc
import os
import sys

from forumsum.cli.main import main

HUGE_PAGES = {"GLIBC_TUNABLES": "glibc.malloc.hugetlb=1"}
# A variable of our own marks the second start, because glibc hides its variable from a privileged process.
_RESTARTED = {"FORUMSUM_RESTARTED": "1"}
_MODEL_COMMANDS = ("demo", "train", "eval", "summarize", "study")


def launch() -> int:
    """Restarts a command that runs a model with huge pages enabled, unless the user has tuned glibc already."""
    arguments = sys.argv[1:]
    variables = HUGE_PAGES | _RESTARTED
    runs_model = sys.orig_argv[-len(arguments) :] == arguments and arguments[0] in _MODEL_COMMANDS
    if sys.platform == "linux" and runs_model and not variables.keys() & os.environ.keys():
        os.execve(sys.executable, [sys.executable, *sys.orig_argv[1:]], os.environ | variables)
    # Importing JAX creates millions of objects and no garbage. Scanning them, then and at exit, only costs time.
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)
    return main()
