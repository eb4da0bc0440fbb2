import sys

import pytest

from forumsum.cli import launch


@pytest.mark.parametrize(
    ("argv", "environment", "restarts"),
    [
        (["train", "--help"], {}, True),
        (["score"], {}, False),
        ([], {}, False),
        (["train"], {"GLIBC_TUNABLES": "glibc.malloc.hugetlb=0"}, False),
        (["train"], {"FORUMSUM_RESTARTED": "1"}, False),
    ],
)
def test_model_command_restarts_once(argv, environment, restarts, monkeypatch):
    exec_calls = []
    monkeypatch.setattr(sys, "platform", "linux")
    monkeypatch.setattr(sys, "argv", ["forumsum", *argv])
    monkeypatch.setattr(sys, "orig_argv", ["python", "forumsum", *argv])
    monkeypatch.setattr(launch.os, "environ", environment)
    monkeypatch.setattr(
        launch.os, "execve", lambda program, arguments, variables: exec_calls.append((arguments, variables))
    )
    monkeypatch.setattr(launch, "main", lambda: 0)
    monkeypatch.setattr(launch.gc, "set_threshold", lambda count: None)
    launch.launch()
    assert [arguments for arguments, _ in exec_calls] == [[sys.executable, "forumsum", *argv]] * restarts
    assert all("hugetlb=1" in variables["GLIBC_TUNABLES"] for _, variables in exec_calls)
