"""Sending a body again, byte for byte, without ever holding a copy of it.

A body's *sources* are the files and iterators that it is read from. One in memory has none.
"""

import inspect
from collections.abc import Iterable
from typing import Any

from anyretry._safety.spent import is_spent
from anyretry.http._private import sync_file

IN_MEMORY = (type(None), bytes, str, bytearray, memoryview, list, tuple)
SPENT = (
    "the request's body was read once, and cannot be sent again; "
    "pass bytes, or a file that can seek"
)


class Uploads:
    """Where each source stood when a call first met it."""

    __slots__ = ("_allows_spent", "_starts")

    def __init__(self, allows_spent: bool) -> None:
        self._allows_spent = allows_spent
        self._starts: dict[int, tuple[Any, int | None]] = {}  # A source is kept, for its id's sake.

    def note(self, source: Any) -> None:
        if id(source) not in self._starts:
            self._starts[id(source)] = source, _position(source)

    def rewind(self, sources: Iterable[Any]) -> bool:
        """Get sources ready to be read. Give false if it is known that some of one is gone."""
        return all(map(self._rewind, sources))

    def _rewind(self, source: Any) -> bool:
        if id(source) not in self._starts:
            self.note(source)
            return True
        if (start := self._starts[id(source)][1]) is None:
            return self._allows_spent or not is_spent(source)
        try:
            sync_file(source).seek(start)
        except (OSError, ValueError):
            return False
        return True

    def can_replay(self, sources: Iterable[Any]) -> bool:
        """Give true only if it is known that nothing is gone."""
        return all(map(self._can_replay, sources))

    def _can_replay(self, source: Any) -> bool:
        if inspect.isgenerator(source) or inspect.isasyncgen(source):
            return not is_spent(source)
        return id(source) not in self._starts or (
            self._starts[id(source)][1] is not None and _can_seek(sync_file(source))
        )


def _position(source: Any) -> int | None:
    file = sync_file(source)
    try:
        return int(file.tell()) if _can_seek(file) else None
    except (AttributeError, OSError, ValueError):
        return None


def _can_seek(file: Any) -> bool:
    if not hasattr(file, "seek") or inspect.iscoroutinefunction(file.seek):
        return False
    try:
        return not hasattr(file, "seekable") or bool(file.seekable())
    except (OSError, ValueError):  # It is closed.
        return False
