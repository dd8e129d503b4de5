"""Reads that see a broker at one instant, where its storage has transactions."""

from contextlib import AbstractContextManager, nullcontext
from typing import Protocol, runtime_checkable

from bqflow_widget.protocols.reading import Reader


@runtime_checkable
class Transactional(Protocol):
    def instant(self) -> AbstractContextManager[None]:
        """Inside it, all reads see the same state, until a second look at the queues' facts."""


def at_one_instant(reader: Reader) -> AbstractContextManager[None]:
    return reader.instant() if isinstance(reader, Transactional) else nullcontext()
