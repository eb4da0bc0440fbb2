"""Keeps TensorFlow quiet and off the accelerators, and TFDS in its data directory and offline.

A user's module may import SeqIO itself, or may need no TensorFlow at all, so this module imports neither. Settings
that must precede an import are environment variables, and the others are applied after it.
"""

import contextlib
import logging
import os
import re
import sys
import tempfile
from collections.abc import Iterator
from typing import Any

from absl import logging as absl_logging

_VERBOSE_PACKAGES = tuple(f"{os.sep}{name}{os.sep}" for name in ("tensorflow", "tensorflow_datasets", "seqio"))
# What TensorFlow's C++ logs while it is loaded, before it reads TF_CPP_MIN_LOG_LEVEL.
_STARTUP_LOG_LINE = re.compile(
    rb"[IWE]\d{4} [\d:.]+ +\d+ \S+:\d+\] |WARNING: All log messages before absl|To enable the following instructions"
)

_data_dir_override: str | None = None
_has_overridden_seqio = False


def get_tfds_data_dir() -> str:
    """Returns the TFDS data directory. TFDS reads TFDS_DATA_DIR once, on import; this reads it on each call."""
    return os.path.expanduser(_data_dir_override or os.environ.get("TFDS_DATA_DIR") or "~/tensorflow_datasets")


def set_tfds_data_dir(path: str | None) -> None:
    """Overrides TFDS_DATA_DIR and, as T5X's flag does, the directory that a task names. None removes the override."""
    global _data_dir_override
    _data_dir_override = path
    apply_settings()


def apply_settings() -> None:
    """Configures those of TensorFlow, TFDS and SeqIO that are imported."""
    if sys.modules.get("tensorflow"):
        _configure_tensorflow(sys.modules["tensorflow"])
    if sys.modules.get("tensorflow_datasets"):
        _configure_tfds(sys.modules["tensorflow_datasets"])
    if sys.modules.get("seqio"):
        _configure_seqio(sys.modules["seqio"])


@contextlib.contextmanager
def configure_imports() -> Iterator[None]:
    """Wraps imports that may load TensorFlow, TFDS or SeqIO, and applies the settings to whichever they load."""
    # JAX sets the level 1 when it is imported, so only another value is the user's.
    log_level = os.environ.get("TF_CPP_MIN_LOG_LEVEL", "1")
    data_dir = os.environ.get("TFDS_DATA_DIR")
    os.environ["TF_CPP_MIN_LOG_LEVEL"] = "3" if log_level == "1" else log_level
    if _data_dir_override:
        os.environ["TFDS_DATA_DIR"] = _data_dir_override
    try:
        with _filter_startup_logs():
            yield
    finally:
        if not sys.modules.get("tensorflow"):  # JAX reads the same variable, and its errors must show.
            os.environ["TF_CPP_MIN_LOG_LEVEL"] = log_level
        if _data_dir_override:
            os.environ["TFDS_DATA_DIR"] = data_dir or ""
            if data_dir is None:
                del os.environ["TFDS_DATA_DIR"]
    apply_settings()


def _configure_tensorflow(tf: Any) -> None:
    tf.get_logger().setLevel(logging.ERROR)
    # This fails once TensorFlow has run an operation, which only a user's code can have done.
    with _filter_startup_logs(), contextlib.suppress(RuntimeError):
        tf.config.set_visible_devices(tf.config.list_physical_devices("CPU"))
        for device_type in ("GPU", "TPU"):
            tf.config.set_visible_devices([], device_type)


def _configure_tfds(tfds: Any) -> None:
    # The indexes of community data sets are in buckets. TFDS's other bucket lookups are off since version 4.9.10.
    tfds.core.visibility.set_availables([tfds.core.visibility.DatasetType.TFDS_PUBLIC])
    tfds.core.constants.DATA_DIR = get_tfds_data_dir()


def _configure_seqio(seqio: Any) -> None:
    global _has_overridden_seqio
    if _data_dir_override or _has_overridden_seqio:  # An override that the user made stays.
        seqio.set_tfds_data_dir_override(_data_dir_override and get_tfds_data_dir())
        _has_overridden_seqio = bool(_data_dir_override)


@contextlib.contextmanager
def _filter_startup_logs() -> Iterator[None]:
    """Buffers file descriptor 2, and then writes all of it but TensorFlow's start-up log."""
    sys.stderr.flush()
    with tempfile.TemporaryFile() as buffer, open(os.dup(2), "wb") as stderr:
        os.dup2(buffer.fileno(), 2)
        try:
            yield
        finally:
            sys.stderr.flush()
            os.dup2(stderr.fileno(), 2)
            buffer.seek(0)
            stderr.writelines(line for line in buffer if not _STARTUP_LOG_LINE.match(line))


def _should_log(record: logging.LogRecord) -> bool:
    # Orbax and Grain log through absl too, so the logger's level must stay.
    return record.levelno >= logging.ERROR or not any(package in record.pathname for package in _VERBOSE_PACKAGES)


absl_logging.get_absl_logger().addFilter(_should_log)
# TensorFlow ignores a GPU with fewer multiprocessors than this, even if a user's module runs an operation as it is
# imported. Unlike CUDA_VISIBLE_DEVICES, the variable does not affect JAX.
os.environ.setdefault("TF_MIN_GPU_MULTIPROCESSOR_COUNT", "1000000")
apply_settings()
