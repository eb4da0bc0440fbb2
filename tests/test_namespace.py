import subprocess
import sys

import pytest

import forumsum

pytestmark = pytest.mark.slow


def test_every_exported_name_resolves():
    assert [getattr(forumsum, name).__name__ for name in forumsum.__all__] == forumsum.__all__
    assert set(forumsum.__all__) <= set(dir(forumsum))


@pytest.mark.parametrize("command", [["--help"], ["train", "--help"], ["study", "--help"], ["score", "--help"]])
def test_help_imports_no_heavy_library(command):
    preamble = "import sys; sys.modules.update(dict.fromkeys(['jax', 'optax', 'tensorflow', 'gin']))"
    program = f"{preamble}; from forumsum.cli.main import main; main()"
    result = subprocess.run([sys.executable, "-c", program, *command], capture_output=True, text=True)
    assert (result.returncode, result.stderr) == (0, "")
