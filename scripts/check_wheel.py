"""Builds the wheel from the checkout's tracked files, and checks it from another folder.

Run it with the Python of an environment that has the dependencies, such as the one that scripts/test.py makes.
"""

import ast
import importlib.metadata
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from environment import ROOT
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

LINKED = ("tasks", "gin", "t5x_configs")


def output(*command: object, folder: Path, **variables: str) -> str:
    words = [str(word) for word in command]
    return subprocess.check_output(words, cwd=folder, env=os.environ | variables, text=True)


def install(scratch: Path, tracked: list[str]) -> Path:
    """Builds in a copy, since files that an earlier build left in the checkout would end up in the wheel."""
    for name in tracked:
        (scratch / "source" / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(ROOT / name, scratch / "source" / name, follow_symlinks=False)
    pip = sys.executable, "-m", "pip", "--quiet", "--disable-pip-version-check"
    output(*pip, "wheel", "--no-deps", "--wheel-dir=.", "./source", folder=scratch)
    output(*pip, "install", "--no-deps", "--no-compile", "--target=site", *scratch.glob("*.whl"), folder=scratch)
    return scratch / "site"


def missing_files(site: Path, tracked: list[str]) -> list[str]:
    wanted = [f"forumsum/{name}" if name.split("/")[0] in LINKED else name for name in tracked]
    return [
        f"The wheel lacks {name}." for name in wanted if name.startswith("forumsum/") and not (site / name).exists()
    ]


def undeclared_imports(site: Path) -> list[str]:
    """The test tools bring many packages that a user's install would lack."""
    (wheel,) = importlib.metadata.distributions(path=[str(site)])
    for_users = (line for line in wheel.requires or () if not line.endswith(('"test"', '"benchmarks"')))
    declared, homes = (
        {canonicalize_name(Requirement(x).name) for x in for_users},
        importlib.metadata.packages_distributions(),
    )
    nodes = [node for path in site.rglob("*.py") for node in ast.walk(ast.parse(path.read_bytes()))]
    names = [alias.name for node in nodes if isinstance(node, ast.Import) for alias in node.names]
    names += [node.module or "" for node in nodes if isinstance(node, ast.ImportFrom)]
    imported = {name.partition(".")[0] for name in names} - sys.stdlib_module_names - {"forumsum"}
    lacking = (name for name in sorted(imported) if not declared & set(map(canonicalize_name, homes.get(name, ()))))
    return [f"The code imports {name}, which pyproject.toml does not declare." for name in lacking]


def faults_in_use(site: Path, folder: Path) -> list[str]:
    def forumsum(*words: object) -> str:
        return output(sys.executable, site / "bin/forumsum", *words, folder=folder, PYTHONPATH=str(site))

    faults = [] if str(site.resolve()) in forumsum("doctor") else ["The command does not run from the wheel."]
    shown = forumsum("show", site / "forumsum/tasks/sample", "-n", 1, "--gin_file=gin/runs/paper.gin")
    return (
        faults
        + ["The sample cannot be read."] * (not shown)
        + ["No task is shipped."] * ("bc3" not in forumsum("tasks"))
    )


if __name__ == "__main__":
    tracked = output("git", "ls-files", "-z", folder=ROOT).rstrip("\0").split("\0")
    with tempfile.TemporaryDirectory() as scratch:
        site = install(Path(scratch), tracked)
        faults = missing_files(site, tracked) + undeclared_imports(site) + faults_in_use(site, Path(scratch))
    if faults:
        sys.exit("\n".join(faults))
    print("The wheel is whole, and runs.")
