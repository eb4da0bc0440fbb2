import io
import tarfile
import zipfile
from pathlib import Path

import py7zr
import pytest

from forumsum import UserError
from forumsum.storage import archives
from forumsum.tasks._xml import parse_xml

FORMATS = ["zip", "tar.gz", "7z"]


def write_archive(path, files):
    if path.suffix == ".zip":
        with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
            for name, content in files.items():
                archive.writestr(name, content)
    elif path.suffix == ".7z":
        with py7zr.SevenZipFile(path, "w") as archive:
            for name, content in files.items():
                archive.writestr(content, name)
    else:
        with tarfile.open(path, "w:gz") as archive:
            for name, content in files.items():
                member = tarfile.TarInfo(name)
                member.size = len(content)
                archive.addfile(member, io.BytesIO(content))
    return path


@pytest.mark.parametrize("kind", FORMATS)
def test_size_is_limited_over_all_members(tmp_path, monkeypatch, kind):
    archive = write_archive(tmp_path / f"a.{kind}", {"one": b"1" * 600, "deep/two": b"2" * 600})
    archives.extract_archive(archive, tmp_path / "whole")
    assert (tmp_path / "whole/deep/two").read_bytes() == b"2" * 600
    monkeypatch.setattr(archives, "MAX_BYTES", 1000)
    with pytest.raises(UserError, match="more than 1,000 bytes"):
        archives.extract_archive(archive, tmp_path / "cut")
    assert not (tmp_path / "cut/deep/two").exists()


@pytest.mark.parametrize("kind", ["zip", "tar.gz"])
@pytest.mark.parametrize("name", ["../outside", "{}/outside"])
def test_path_traversal_is_refused(tmp_path, kind, name):
    with pytest.raises(UserError, match="outside the output directory"):
        archives.extract_archive(write_archive(tmp_path / f"a.{kind}", {name.format(tmp_path): b"x"}), tmp_path / "out")
    assert not (tmp_path / "outside").exists()


def test_links_are_not_unpacked(tmp_path):
    (tmp_path / "file").write_text("x")
    (tmp_path / "link").symlink_to("file")
    with tarfile.open(tmp_path / "a.tar", "w") as tar, py7zr.SevenZipFile(tmp_path / "a.7z", "w") as seven_zip:
        for name in ("file", "link"):
            tar.add(tmp_path / name, name)
            seven_zip.write(tmp_path / name, name)
    archives.extract_archive(tmp_path / "a.tar", tmp_path / "out")
    assert [path.name for path in (tmp_path / "out").iterdir()] == ["file"]
    with pytest.raises(UserError, match="holds a link"):
        archives.extract_archive(tmp_path / "a.7z", tmp_path / "out7")


@pytest.mark.parametrize("kind", FORMATS)
def test_truncated_archive_is_refused(tmp_path, kind):
    archive = write_archive(tmp_path / f"a.{kind}", {"one": bytes(range(256)) * 50})
    archive.write_bytes(archive.read_bytes()[: archive.stat().st_size // 2])
    with pytest.raises(UserError, match=r"^Cannot unpack .*Download it again.*$"):
        archives.extract_archive(archive, tmp_path / "out")


def test_xml_entities_are_refused():
    with pytest.raises(UserError, match=r"a\.xml declares XML entities"):
        parse_xml(Path("a.xml"), '<!DOCTYPE r [<!ENTITY a "aaaa">]><r>&a;</r>')
