"""Snapshot files on disk: their size, their compression and their JSON syntax."""

import gzip
import io
import json
import zlib
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from bqflow_widget.errors import InvalidInput
from bqflow_widget.export.disk import PathLike, as_path, os_reason, shown, write_whole
from bqflow_widget.export.snapshot_errors import BadSnapshot
from bqflow_widget.export.snapshot_format import TOO_DEEP, from_document, to_lines
from bqflow_widget.flow.snapshot import Snapshot
from bqflow_widget.reading.gc_tuning import gc_paused

MAX_BYTES = 512 * 2**20
MAX_VALUES = 30_000_000

_GZIP_MAGIC = b"\x1f\x8b"
_GZIP_FORMAT = 31
_SMALLER = "flow.redact() and payloads=False make a smaller snapshot"
_CUT = "it is cut short. Copy or download it again"
_FOREIGN = "Use a file from flow.save()"


def write_snapshot(snapshot: Snapshot, path: PathLike) -> Path:
    path = as_path(path)
    content = _within_limits(to_lines(snapshot))
    try:
        return write_whole(path, _packed(content) if path.suffix.lower() == ".gz" else content)
    except BadSnapshot as reason:
        raise InvalidInput(f"Could not save {shown(path)}: {reason}.") from None


def read_snapshot(path: PathLike) -> Snapshot:
    path = as_path(path)
    try:
        with gc_paused():
            return from_document(_parsed(_unpacked(_content(path))))
    except BadSnapshot as error:
        reason = str(error)
    except RecursionError:
        reason = f"it {TOO_DEEP}. {_FOREIGN}"
    except MemoryError:
        reason = f"there is not enough memory for it. {_SMALLER}"
    # Raised out here, so that the error does not keep the file's content alive.
    raise InvalidInput(f"Could not open {shown(path)} as a snapshot: {reason}.")


def _within_limits(lines: Iterable[str]) -> Iterator[bytes]:
    """What could not be opened again is refused now, while the broker still has the flow."""
    size = values = 0
    for line in map(str.encode, lines):
        size += len(line)
        values += count_values(line)
        _check_limits(size, values)
        yield line


def _packed(pieces: Iterable[bytes]) -> Iterator[bytes]:
    packer = zlib.compressobj(level=6, wbits=_GZIP_FORMAT)
    yield from map(packer.compress, pieces)
    yield packer.flush()


def _content(path: Path) -> bytes:
    try:
        _check_limits(path.stat().st_size)
        if not path.is_file():
            raise BadSnapshot(f"it is a folder or a device, not a file. {_FOREIGN}")
        return path.read_bytes()
    except (OSError, ValueError) as error:
        raise BadSnapshot(f"{os_reason(error)}. Check the path") from error


def _unpacked(content: bytes) -> bytes:
    # By content, not by name: browsers and ticket systems unpack and rename attachments.
    if not content.startswith(_GZIP_MAGIC):
        return content
    try:
        with gzip.open(io.BytesIO(content)) as stream:
            # Measured before any of it is kept, since a megabyte can unpack to a gigabyte.
            while stream.read(2**20):
                _check_limits(stream.tell())
        return gzip.decompress(content)
    except EOFError as error:
        raise BadSnapshot(_CUT) from error
    except (OSError, zlib.error) as error:
        raise BadSnapshot("its gzip data is damaged. Copy or download it again") from error


def _parsed(content: bytes) -> Any:
    if len(content) > MAX_VALUES:
        _check_limits(len(content), count_values(content))
    try:
        return json.loads(content)
    except json.JSONDecodeError as error:
        raise BadSnapshot(_syntax_fault(error)) from error
    except UnicodeDecodeError as error:
        if error.end == len(error.object):
            raise BadSnapshot(_CUT) from error
        raise BadSnapshot(
            f"it is not Unicode text (see byte {error.start:,}). {_FOREIGN}, or save it as UTF-8"
        ) from error
    except ValueError as error:
        raise BadSnapshot(f"it holds a number with too many digits to read. {_FOREIGN}") from error


def _syntax_fault(error: json.JSONDecodeError) -> str:
    text = error.doc.strip()
    if not text:
        return "it is empty. Copy it again, or save the flow again"
    if text.startswith("version https://git-lfs"):
        return "it is a Git LFS pointer. Fetch the file itself with: git lfs pull"
    if not text.startswith("{"):
        return f"it is not JSON. {_FOREIGN}"
    # A cut may fall inside a string, a number or a word, which then starts just before the end.
    rest = error.doc[error.pos :].strip()
    if error.msg.startswith("Unterminated") or (error.msg != "Extra data" and _is_stub(rest)):
        return _CUT
    return (
        f"its JSON is broken at line {error.lineno}, column {error.colno} ({error.msg}). "
        "Mend that place, or use another copy"
    )


def _is_stub(rest: str) -> bool:
    return len(rest) <= len(r"\ud83d\ude00") and not rest.endswith("}")


def count_values(content: bytes) -> int:
    return content.count(b",") + content.count(b"[") + content.count(b"{")


def _check_limits(size: int, values: int = 0) -> None:
    """Parsed, a tiny value takes some twenty times its bytes, so size alone is no bound."""
    if size > MAX_BYTES:
        raise BadSnapshot(f"its JSON is over the limit of {MAX_BYTES // 2**20} MiB. {_SMALLER}")
    if values > MAX_VALUES:
        raise BadSnapshot(f"it is over the limit of {MAX_VALUES:,} JSON values. {_SMALLER}")
