import importlib.metadata
import json
import os
import shlex

import jax
import pytest
from commands import run, run_successfully

from forumsum import extras
from forumsum.errors import UserError


@pytest.fixture
def install_fake_gpu(tmp_path, monkeypatch):
    def install(driver, plugin=None):
        (tmp_path / "nvidia-smi").write_text(f"#!/bin/sh\necho 'NVIDIA H100, PCIe, {driver}'\n")
        (tmp_path / "nvidia-smi").chmod(0o755)
        monkeypatch.setenv("PATH", f"{tmp_path}{os.pathsep}{os.environ['PATH']}")
        monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
        monkeypatch.setattr("forumsum.cli.doctor.is_installed", lambda module: module == plugin)

    jax.devices()
    return install


def test_report_has_devices_versions_and_directories(monkeypatch):
    monkeypatch.setenv("PATH", "")
    report = json.loads(run_successfully("doctor", "--json").out)
    assert (report["devices"]["JAX uses"], report["problem"]) == ("4 x cpu", None)
    assert report["versions"]["jax"] == jax.__version__
    assert report["folders"]["prepared tasks"] == os.environ["TFDS_DATA_DIR"]
    assert "4 x cpu" in run_successfully("doctor").out


@pytest.mark.parametrize(
    ("driver", "plugin", "variables", "cause"),
    [
        ("580.65", None, {}, "pip install 'jax[cuda13]"),
        ("550.54", "jax_cuda13_plugin", {}, "needs driver 580"),
        ("550.54", "jax_cuda12_plugin", {}, "did not start"),
        ("580.65", "jax_cuda13_plugin", {"JAX_PLATFORMS": "cpu"}, "JAX_PLATFORMS is cpu"),
        ("580.65", "jax_cuda13_plugin", {"CUDA_VISIBLE_DEVICES": ""}, "CUDA_VISIBLE_DEVICES"),
    ],
)
def test_unused_gpu_is_explained(install_fake_gpu, monkeypatch, driver, plugin, variables, cause):
    install_fake_gpu(driver, plugin)
    monkeypatch.delenv("JAX_PLATFORMS")
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    status, out, err = run("doctor")
    assert status == 1
    assert f"NVIDIA H100, PCIe (driver {driver})" in out
    assert "There is a GPU, but JAX does not use it" in err
    assert cause in err


@pytest.mark.parametrize(("nightly", "release"), [("tfds-nightly", "tensorflow-datasets"), ("seqio-nightly", "seqio")])
def test_nightly_build_is_reported_with_repair_commands(nightly, release, tmp_path, monkeypatch):
    metadata_directory = tmp_path / f"{nightly.replace('-', '_')}-0.1.dev1.dist-info"
    metadata_directory.mkdir()
    (metadata_directory / "METADATA").write_text(f"Name: {nightly}\nVersion: 0.1.dev1\n")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setenv("PATH", "")
    status, out, err = run("doctor", "--json")
    assert status == 1
    assert json.loads(out)["versions"][nightly] == "0.1.dev1"
    assert f"pip uninstall -y {nightly} && " in err
    assert f"--force-reinstall --no-deps {release}=={importlib.metadata.version(release)}" in err


def test_missing_package_is_listed(monkeypatch):
    monkeypatch.setattr("forumsum.cli.doctor._PACKAGES", ("absent-package",))
    monkeypatch.setenv("PATH", "")
    assert json.loads(run_successfully("doctor", "--json").out)["versions"]["absent-package"] == "not installed"


def test_install_line_pins_jax_only_without_a_specifier(monkeypatch):
    requirements = ['jax[cuda13]<0.12; extra == "cuda"', 'jax[tpu]; extra == "tpu"']
    monkeypatch.setattr(importlib.metadata, "requires", lambda distribution: requirements)
    assert extras.format_install_command("cuda") == "pip install 'jax[cuda13]<0.12'"
    assert extras.format_install_command("tpu") == f"pip install 'jax[tpu]=={jax.__version__}'"


def test_missing_extra_names_its_packages(monkeypatch):
    monkeypatch.setattr(extras, "is_installed", lambda module: False)
    with pytest.raises(UserError, match="Crawling needs the crawl extra") as error:
        extras.require_extra("scrapy", "Crawling")
    pip, install, *packages = shlex.split(str(error.value).partition("Run: ")[2])
    assert (pip, install, [name.partition("<")[0] for name in packages]) == ("pip", "install", ["scrapy", "protego"])
