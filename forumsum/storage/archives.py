"""Downloads a data set's archive, extracts it within size limits, and finds its files."""

import hashlib
import http.client
import logging
import shutil
import urllib.request
from pathlib import Path

from forumsum.errors import UserError
from forumsum.storage.archive_reader import ARCHIVE_ERRORS, check_member_path, iterate_members, make_archive_error

log = logging.getLogger(__name__)

MAX_BYTES = 4 << 30
MAX_MEMBERS = 200_000
_SUFFIXES = (".7z", ".zip", ".tar", ".tgz", ".tar.gz", ".tar.xz", ".tar.bz2")
_BLOCK_SIZE = 1 << 20


def is_archive(path: Path) -> bool:
    return path.name.lower().endswith(_SUFFIXES) and path.is_file()


def download_file(url: str, sha256: str, directory: Path) -> Path:
    """Downloads `url` into `directory`, and returns the file's path.

    Raises:
        UserError: If the download fails, exceeds `MAX_BYTES`, or does not have the hash `sha256`.
    """
    log.info("Downloading %s", url)
    path = directory / url.rpartition("/")[2]
    digest = hashlib.sha256()
    byte_count = 0
    advice = "Get the file another way and pass it with --from."
    try:
        with urllib.request.urlopen(url, timeout=60) as response, path.open("wb") as file:
            while block := response.read(_BLOCK_SIZE):
                byte_count += len(block)
                if byte_count > MAX_BYTES:
                    raise UserError(f"{url} sent more than {MAX_BYTES:,} bytes. {advice}")
                digest.update(block)
                file.write(block)
    except (OSError, http.client.HTTPException) as error:
        raise UserError(f"Could not download {url}: {error}. {advice}") from error
    if digest.hexdigest() != sha256:
        raise UserError(f"{url} has sha256 {digest.hexdigest()}, not {sha256}. {advice}")
    return path


def extract_archive(archive: Path, output_directory: Path) -> None:
    """Extracts the regular files of a 7z, zip or tar archive. Links and devices are skipped.

    Raises:
        UserError: If the archive is damaged, exceeds a limit, or has a path outside `output_directory`.
    """
    byte_count = 0
    member_count = 0

    def check_member(name: str, size: int) -> None:
        nonlocal byte_count, member_count
        byte_count += size
        member_count += 1
        check_member_path(str(archive), name)
        if byte_count > MAX_BYTES or member_count > MAX_MEMBERS:
            raise UserError(
                f"{archive} unpacks to more than {MAX_BYTES:,} bytes or {MAX_MEMBERS:,} files. "
                "If that is right, unpack it yourself and pass the directory."
            )

    try:
        with archive.open("rb") as stream:
            for name, open_member in iterate_members(stream, str(archive), check_member):
                path = output_directory / name
                path.parent.mkdir(parents=True, exist_ok=True)
                with open_member() as content, path.open("wb") as file:
                    shutil.copyfileobj(content, file)
    except ARCHIVE_ERRORS as error:
        raise make_archive_error(str(archive), error) from error


def list_files(directory: Path, pattern: str = "*") -> list[Path]:
    """Returns the sorted files at any depth that match `pattern`, without hidden ones and macOS's zip metadata."""
    paths = []
    for path in directory.rglob(pattern):
        is_hidden = any(part.startswith((".", "__MACOSX")) for part in path.relative_to(directory).parts)
        if path.is_file() and not is_hidden:
            paths.append(path)
    return sorted(paths)


def find_file(directory: Path, *names: str) -> Path:
    """Returns the file under `directory` with the first of `names` that occurs, which must be unique."""
    for name in names:
        paths = list_files(directory, name)
        if len(paths) > 1:
            raise UserError(f"There is more than one {name}: {paths[0]} and {paths[1]}. Pass the directory of one.")
        if paths:
            return paths[0]
    raise UserError(f"The source holds no {names[0]}. Pass the whole data set, as an archive or a directory.")
