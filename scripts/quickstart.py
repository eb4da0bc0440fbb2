"""Installs forumsum into .venv and runs `forumsum demo`, with any arguments given here."""

import os
import sys

from environment import prepare_environment

if __name__ == "__main__":
    forumsum = prepare_environment() / "forumsum"
    os.execv(forumsum, [forumsum, "demo", *sys.argv[1:]])
