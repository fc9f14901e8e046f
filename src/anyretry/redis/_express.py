"""A spare connection that one caller at a time may use itself.

With a nearby server, waking the store's thread and being woken by it takes longer than the round
trip. This line knows only the usual case: a short command, and a number in reply. On anything else
it closes, and the caller goes the long way.
"""

import re
import selectors
import threading
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from anyretry._admission.waits import Wait, Waits
from anyretry._waiting.clock import Sleeper
from anyretry._waiting.latch import Latch
from anyretry._waiting.runtimes import within
from anyretry.redis._layout import Script

_LONGEST_WAIT = 0.05  # Short, since no token can end this wait.
_NUMBER = re.compile(rb":(-?\d+)\r\n")


class ExpressLine(Sleeper):
    """Its sleeps end when the reply is there."""

    def __init__(self, connection: Any) -> None:
        connection.connect()
        self._connection = connection
        self._socket = connection._sock
        self._socket.setblocking(False)
        self._selector = getattr(selectors, "PollSelector", selectors.SelectSelector)()
        self._selector.register(self._socket, selectors.EVENT_READ)
        self._in_use = threading.Lock()
        self.is_open = True

    def ask(self, script: Script) -> Waits[int | None]:
        if not self._in_use.acquire(blocking=False):
            return None
        reply = None
        try:
            self._socket.sendall(script.packed())
            yield Wait(_LONGEST_WAIT, sleeper=self)
            reply = _NUMBER.fullmatch(self._socket.recv(64))
        except OSError:
            pass
        finally:
            if reply is None or not self.is_open:
                self.is_open = False  # And the lock stays held: a late reply must reach nobody.
                self._connection.disconnect()
            else:
                self._in_use.release()
        return None if reply is None else int(reply[1])

    def close(self) -> None:
        self.is_open = False
        if self._in_use.acquire(blocking=False):  # For good. If it is in use, its user closes it.
            self._connection.disconnect()

    def sleep(self, seconds: float, latches: Sequence[Latch]) -> None:
        self._selector.select(seconds)

    async def asleep(self, seconds: float, latches: Sequence[Latch]) -> None:
        import anyio

        with suppress(TimeoutError):
            await within(seconds, anyio.wait_readable(self._socket), TimeoutError)
