"""Creates a virtual environment with uv and installs forumsum into it. Any Python from 3.9 can run this module."""

import hashlib
import os
import shutil
import subprocess
import sys
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
PYTHON_VERSION = (ROOT / ".python-version").read_text().strip()

_UV_DIRECTORY = ROOT / ".venv-uv"
_INSTALL_INPUTS = (".python-version", "pyproject.toml", "constraints.txt")


def _run_installer(*command: object) -> None:
    if subprocess.run([str(argument) for argument in command], cwd=ROOT).returncode:
        raise SystemExit("The installation failed. The installer's message above gives the cause.")


def _find_uv() -> str:
    """Returns the uv on PATH, or else installs one into the checkout."""
    executable = shutil.which("uv") or shutil.which("uv", path=str(_UV_DIRECTORY / "bin"))
    if executable:
        return executable
    venv.create(_UV_DIRECTORY, with_pip=True, symlinks=True, clear=True)
    _run_installer(_UV_DIRECTORY / "bin/python", "-m", "pip", "install", "--quiet", "uv")
    return str(_UV_DIRECTORY / "bin/uv")


def run_uv(*arguments: object) -> None:
    """Runs uv in the checkout. It finds the requested interpreter, or downloads it."""
    _run_installer(_find_uv(), "--quiet", *arguments)


def _has_required_python(python: Path) -> bool:
    if not python.exists():
        return False
    version = subprocess.run([python, "--version"], capture_output=True, text=True).stdout
    return version.startswith(f"Python {PYTHON_VERSION}.")


def prepare_environment(extra: str = "") -> Path:
    """Installs forumsum with the optional `extra`, unless it is up to date, and returns the `bin` directory.

    The environment is `.venv`, or the directory in FORUMSUM_VENV.
    """
    directory = Path(os.environ.get("FORUMSUM_VENV") or ROOT / ".venv").resolve()
    python = directory / "bin/python"
    stamp_path = directory / f"installed-{extra or 'base'}"
    contents = [(ROOT / name).read_bytes() for name in _INSTALL_INPUTS]
    expected_stamp = hashlib.sha256(b"".join([bytes(ROOT), *contents])).hexdigest()
    if python.exists() and stamp_path.exists() and stamp_path.read_text() == expected_stamp:
        return python.parent

    print(f"Installing forumsum on Python {PYTHON_VERSION} into {directory}.", file=sys.stderr)
    if not _has_required_python(python):
        # uv refuses to clear a directory that is not a virtual environment. --seed adds pip, for the extras.
        run_uv("venv", "--seed", "--clear", "--python", PYTHON_VERSION, directory)
    package = f".[{extra}]" if extra else "."
    run_uv("pip", "install", "--python", python, "--constraint", "constraints.txt", "--editable", package)
    stamp_path.write_text(expected_stamp)
    return python.parent
