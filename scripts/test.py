"""Installs forumsum and its test tools into .venv and runs the tests. Any arguments go to pytest."""

import os
import sys

from environment import ROOT, prepare_environment

if __name__ == "__main__":
    python = prepare_environment("test") / "python"
    os.chdir(ROOT)
    os.execv(python, [python, "-m", "pytest", "--numprocesses=2", "--dist=loadfile", *sys.argv[1:]])
