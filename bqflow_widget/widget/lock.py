"""The lock on an explorer's state."""

import threading
from collections import deque
from collections.abc import Callable


class StateLock:
    """Reentrant. Code that may block, such as a user's observer, is put off until it is free."""

    def __init__(self) -> None:
        self._lock = threading.RLock()
        self._depth = 0
        self._deferred: deque[Callable[[], object]] = deque()
        self.notifying: int | None = None
        """The thread that runs the deferred calls. Only one does, which keeps them in order."""

    def defer(self, call: Callable[[], object]) -> None:
        with self:
            self._deferred.append(call)

    def __enter__(self) -> None:
        self._lock.acquire()
        self._depth += 1

    def __exit__(self, *exception: object) -> None:
        self._depth -= 1
        while self._deferred and not self._depth and self.notifying is None:
            call, self.notifying = self._deferred.popleft(), threading.get_ident()
            self._lock.release()
            try:
                call()
            finally:
                with self._lock:
                    self.notifying = None
            self._lock.acquire()
        self._lock.release()
