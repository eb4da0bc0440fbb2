"""Prepares arbitrary TFDS data sets, and shortens TFDS's errors."""

import contextlib
import io
import logging
import os
import sys
import textwrap
from collections.abc import Iterator
from typing import Any

from forumsum.data.builder import ConversationBuilder
from forumsum.data.seqio import environment
from forumsum.data.seqio.frameworks import tfds
from forumsum.errors import UserError, did_you_mean

log = logging.getLogger(__name__)


def format_unprepared_message(task: str, flags: str = "") -> str:
    """Returns the error message for a task that is not prepared, with the command that prepares it."""
    return f"{task} is not prepared in {environment.get_tfds_data_dir()}. Run: forumsum prepare {task}{flags}"


@contextlib.contextmanager
def translate_tfds_errors(name: str, action: str = "open") -> Iterator[None]:
    """Shortens TFDS's errors, one of which lists its thousand data sets."""
    try:
        yield
    except tfds.core.registered.DatasetNotFoundError as error:
        suggestion = did_you_mean(name, tfds.list_builders(with_community_datasets=False))
        raise UserError(
            f"TFDS has no data set {name}, in its code or in {environment.get_tfds_data_dir()}.{suggestion} "
            "Load your builder with --module, or name its directory with --tfds_data_dir."
        ) from error
    except UserError:
        raise
    except Exception as error:  # Those of a checksum, an archive, a record and a builder's own code share no base.
        cause = textwrap.shorten(str(error), 300, placeholder=" ...")
        raise UserError(f"TFDS cannot {action} {name} ({type(error).__name__}: {cause})") from error


def prepare_tfds(builder: Any, source: str | None) -> None:
    """Builds the data set unless it is prepared. `source` has the files that must be downloaded manually."""
    if isinstance(builder, ConversationBuilder):
        builder.prepare(source)
        return
    if builder.is_prepared():
        if source:
            raise UserError(
                f"TFDS never rebuilds {builder.name}. To build it from {source}, delete {builder.data_dir}."
            )
        return
    if builder.data_path.exists():  # TFDS would treat it as prepared.
        raise UserError(f"{builder.data_dir} is incomplete. Copy it again, or delete it to rebuild it.")
    if builder.MANUAL_DOWNLOAD_INSTRUCTIONS and not source:
        _require_manual_files(builder)
    manual_dir = os.path.dirname(os.path.abspath(source)) if source and os.path.isfile(source) else source
    config = tfds.download.DownloadConfig(manual_dir=manual_dir, try_download_gcs=False)
    log.info("Building %s", builder.data_dir)
    if not sys.stderr.isatty():
        tfds.disable_progress_bar()
    with translate_tfds_errors(builder.name, "build"), contextlib.redirect_stdout(io.StringIO()):
        builder.download_and_prepare(download_config=config)


def _require_manual_files(builder: Any) -> None:
    if isinstance(builder, tfds.core.BeamBasedBuilder):  # Such as C4, whose instructions are for another config.
        raise UserError(f"Build {builder.info.full_name} with `tfds build` on Beam, or copy it to {builder.data_dir}.")
    default_manual_dir = builder.data_dir_root / "downloads" / "manual"
    if not (default_manual_dir.exists() and any(default_manual_dir.iterdir())):
        steps = " ".join(builder.MANUAL_DOWNLOAD_INSTRUCTIONS.split())
        raise UserError(f"{builder.name} must be downloaded manually and passed with --from DIR. TFDS says: {steps}")
