"""Paths that users give, and writes that happen whole or not at all."""

import os
import secrets
import shutil
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from bqflow_widget.errors import InvalidInput
from bqflow_widget.flow.wording import one_line

PathLike = str | os.PathLike[str]


def as_path(path: PathLike) -> Path:
    try:
        return Path(path).expanduser()
    except (TypeError, RuntimeError) as error:
        raise InvalidInput(
            f"{one_line(repr(path), 80)} is not a file path. Give one such as 'incident.json'."
        ) from error


def shown(path: Path) -> str:
    return one_line(str(path), 300)


def is_same_file(one: Path, other: Path) -> bool:
    """Through links too, and whether or not the file exists yet."""
    try:
        return os.path.realpath(one) == os.path.realpath(other) or one.samefile(other)
    except (OSError, ValueError):
        return False


def os_reason(error: OSError | ValueError) -> str:
    """The system's words, without the number and the path that Python adds."""
    return str(getattr(error, "strerror", None) or error).lower()


def write_whole(path: PathLike, content: bytes | Iterable[bytes]) -> Path:
    """Replaces the file in one step, so that a failure leaves the old one as it was."""
    path = as_path(path)
    try:
        _replace(Path(os.path.realpath(path)), content)
    except (OSError, ValueError) as error:
        raise InvalidInput(
            f"Could not write {shown(path)}: {os_reason(error)}. "
            "Nothing there was changed. Try another path."
        ) from error
    return path


def text_or_file(text: str, path: PathLike | None) -> str | Path:
    return text if path is None else write_whole(path, text.encode())


def _replace(target: Path, content: bytes | Iterable[bytes]) -> None:
    if target.exists() and not target.is_file():
        raise OSError("it is a folder or a device, not a file")
    target.parent.mkdir(parents=True, exist_ok=True)
    draft = target.with_name(f".bqflow-{secrets.token_hex(6)}.tmp")
    try:
        with draft.open("xb") as file:
            with suppress(OSError):  # There is no old file, or its file system has no modes.
                shutil.copymode(target, draft)
            file.writelines([content] if isinstance(content, bytes) else content)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(target)
    finally:
        draft.unlink(missing_ok=True)
