"""A snapshot as a history stores it."""

import json
import zlib

from bqflow_widget.export.snapshot_errors import BadSnapshot
from bqflow_widget.export.snapshot_format import from_document, to_lines
from bqflow_widget.flow.snapshot import Snapshot
from bqflow_widget.histories.long_errors import with_short_errors

UNREADABLE = (BadSnapshot, TypeError, ValueError, zlib.error)
"""What `unpacked` raises."""


def packed(snapshot: Snapshot) -> bytes:
    return zlib.compress("".join(to_lines(with_short_errors(snapshot))).encode())


def unpacked(content: bytes) -> Snapshot:
    return from_document(json.loads(zlib.decompress(content)))
