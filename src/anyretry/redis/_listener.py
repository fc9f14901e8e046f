"""Hearing which keys have changed, at no cost to the server while none does.

Redis's client tracking needs no server setting, and tells of writes by workers of any release.
"""

from typing import Any

import redis

from anyretry._waiting.clock import REAL
from anyretry.redis._clients import Address
from anyretry.redis._connections import Connections

_PING_EVERY = 3.0  # A firewall can drop a quiet connection without a word to either end.


class Listener:
    """One more connection to each primary. After any error, close it and make another."""

    def __init__(self, connections: Connections, start_of_keys: str) -> None:
        self._connections = connections
        self._lines: dict[Address | None, Any] = {}
        self._owed_pongs = 0
        self._ping_at = REAL.now() + _PING_EVERY
        try:
            for address in connections.primaries():
                line = self._lines[address] = connections.connect(address)
                line.send_command("CLIENT ID")
                itself = line.read_response()
                line.send_command(
                    "CLIENT TRACKING", "ON", "REDIRECT", itself, "BCAST", "PREFIX", start_of_keys
                )
                line.send_command("SUBSCRIBE", "__redis__:invalidate")
                line.read_response()
                line.read_response()
        except BaseException:
            self.close()
            raise

    def changed_keys(self) -> list[str] | None:
        """Give the keys that have changed since last time, or None if the server was emptied."""
        if self._lines.keys() != self._connections.primaries():
            raise redis.ConnectionError("the primaries have changed")
        keys: list[str] = []
        was_emptied = False
        for line in self._lines.values():
            while line.can_read():
                kind, *_, news = line.read_response()
                if kind == b"pong":
                    self._owed_pongs -= 1
                elif news is None:
                    was_emptied = True
                else:
                    keys += [key.decode(errors="replace") for key in news]
        if REAL.now() >= self._ping_at:
            if self._owed_pongs:
                raise redis.TimeoutError("no answer")
            self._ping_at, self._owed_pongs = REAL.now() + _PING_EVERY, len(self._lines)
            for line in self._lines.values():
                line.send_command("PING")
        return None if was_emptied else keys

    def close(self) -> None:
        while self._lines:
            self._lines.popitem()[1].disconnect()
