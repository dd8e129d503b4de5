"""The roots that were last opened on a broker."""

import hashlib
from contextlib import suppress
from pathlib import Path
from weakref import WeakKeyDictionary

import platformdirs
from pydantic import BaseModel, TypeAdapter

from bqflow_widget.api.broker import Broker
from bqflow_widget.api.door import door_of
from bqflow_widget.errors import InvalidInput
from bqflow_widget.export.disk import write_whole
from bqflow_widget.protocols.reading import Backend

MOST_RECENT = 10


class Recent(BaseModel):
    root: str
    name: str


_FILE_FORMAT = TypeAdapter(list[Recent])
# Roots that were read with credentials stay in memory, for as long as their connection.
_in_memory: WeakKeyDictionary[Backend, list[Recent]] = WeakKeyDictionary()


def recent_roots(broker: Broker) -> list[Recent]:
    """Newest first."""
    if not broker.has_credentials:
        with suppress(OSError, ValueError):
            return _FILE_FORMAT.validate_json(_file(broker).read_bytes())[:MOST_RECENT]
    return _in_memory.get(door_of(broker).backend, [])


def remember(broker: Broker, newest: Recent) -> None:
    before = recent_roots(broker)
    roots = [newest, *[one for one in before if one.root != newest.root]][:MOST_RECENT]
    _in_memory[door_of(broker).backend] = roots
    if not broker.has_credentials and roots != before:
        with suppress(InvalidInput):  # A home that cannot be written must not stop the explorer.
            write_whole(_file(broker), _FILE_FORMAT.dump_json(roots))


def _file(broker: Broker) -> Path:
    name = hashlib.sha256(broker.address.encode()).hexdigest()[:32]
    return platformdirs.user_state_path("bqflow") / "recent" / f"{name}.json"
