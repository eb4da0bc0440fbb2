"""Converts the exceptions of TensorStore and Orbax to one-line user errors."""

import contextlib
import re
from collections.abc import Iterator

from etils import epath

from forumsum.errors import UserError

_ACCESS_DENIED = re.compile(r"PERMISSION_DENIED|UNAUTHENTICATED|Permission denied|Forbidden: ")


@contextlib.contextmanager
def translate_storage_errors(failure: str, advice: str) -> Iterator[None]:
    """Raises a storage error of the block as `UserError("FAILURE (CAUSE). ADVICE")`.

    TensorStore reports a full disk or a damaged file as a ValueError, which Orbax may wrap in a bare Exception.
    """
    try:
        yield
    except Exception as error:
        if not isinstance(error, OSError | ValueError) and type(error) is not Exception:
            raise
        message = str(error.__cause__ or error)
        cause = message.partition("\n")[0].partition(" [")[0].rpartition(": ")[2]
        if _ACCESS_DENIED.search(message):
            advice = "Access is denied. Check the permissions and your credentials."
        raise UserError(f"{failure} ({cause[:200]}). {advice}") from error


def translate_checkpoint_errors(path: epath.Path) -> contextlib.AbstractContextManager[None]:
    return translate_storage_errors(
        f"Cannot read the checkpoint {path}", "Copy it again, or remove it to use an earlier one."
    )
