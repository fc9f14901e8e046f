"""The connections to one server or a cluster, run by the store's own thread."""

import re
from collections.abc import Sequence
from contextlib import suppress
from typing import Any, TypeAlias
from urllib.parse import urlsplit

import redis
from redis.connection import parse_url
from redis.exceptions import AskError, MovedError

from anyretry.redis._express import ExpressLine
from anyretry.redis._layout import Script

Address: TypeAlias = tuple[str, int] | None  # None is the URL's own.

_SOCKET_TIMEOUT = 0.4
_MOST_REDIRECTIONS = 5


def parse(url: str) -> tuple[dict[str, Any], str]:
    """Give a URL's connection options, and its address without any secret."""
    if not isinstance(url, str):
        raise TypeError(f"url must be a string, not a {type(url).__name__}")
    # redis-py's own messages may quote a piece of the password, so none is passed on.
    try:
        parts = urlsplit(url.strip())
        options = {"socket_timeout": _SOCKET_TIMEOUT, "socket_connect_timeout": _SOCKET_TIMEOUT}
        options |= parse_url(parts.scheme + url.strip()[len(parts.scheme) :])  # type: ignore[no-untyped-call]
        options |= {"decode_responses": False, "protocol": 2}
        _connection(options)
        if parts.scheme == "unix":
            is_whole = bool(parts.path)
        else:
            is_whole = bool(parts.hostname and re.fullmatch(r"(/\d*)?/?", parts.path))
        is_valid = is_whole and not parts.fragment and (not parts.query or "=" in parts.query)
    except (TypeError, ValueError, redis.RedisError):
        is_valid = False
    if not is_valid:
        raise ValueError(
            "url must look like redis://[user:password@]host[:port][/db], or use rediss:// or "
            "unix://, with only redis-py's options after `?`; percent-encode a password's / ? # @"
        )
    return options, f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{parts.path}"


def _connection(options: dict[str, Any]) -> Any:
    options = dict(options)
    for pool_only in ("max_connections", "timeout"):
        options.pop(pool_only, None)
    return options.pop("connection_class", redis.Connection)(**options)


class Connections:
    def __init__(self, options: dict[str, Any]) -> None:
        self._options = options
        self._connections: dict[Address, Any] = {}
        self._homes: dict[str, Address] = {}  # Where a cluster said that each key lives.
        self._express: dict[Address, ExpressLine] = {}

    def run(self, scripts: Sequence[Script]) -> list[Any]:
        """Run scripts, in one round trip to each server."""
        was_connected = bool(self._connections)
        try:
            return self._run(scripts)
        except Exception as error:
            self.close()
            if not (was_connected and isinstance(error, redis.ConnectionError)):
                raise
        return self.run(scripts)  # Servers drop idle connections, which is no outage.

    def express_line(self, key: str) -> ExpressLine | None:
        """Give the spare connection for a key. Any thread may ask."""
        line = self._express.get(self._homes.get(key))
        return line if line is not None and line.is_open else None

    def open_express_line(self, key: str) -> None:
        if self.express_line(key) is None:
            home = self._homes.get(key)
            with suppress(redis.RedisError):  # A server that is full can do without.
                self._express[home] = ExpressLine(self._new_connection(home))

    def close(self) -> None:
        self._homes.clear()
        while self._express:
            self._express.popitem()[1].close()
        while self._connections:
            self._connections.popitem()[1].disconnect()

    def _run(self, scripts: Sequence[Script]) -> list[Any]:
        connections = [self._connect(self._homes.get(script.key)) for script in scripts]
        outgoing: dict[Any, list[bytes]] = {}
        for connection, script in zip(connections, scripts, strict=True):
            outgoing.setdefault(connection, []).append(script.packed())
        for connection, chunks in outgoing.items():
            connection.send_packed_command([b"".join(chunks)])
        replies = [_read(connection) for connection in connections]
        return [self._follow(*pair) for pair in zip(scripts, replies, strict=True)]

    def _follow(self, script: Script, reply: Any) -> Any:
        """Follow a cluster's redirections, if the reply is one."""
        for _ in range(_MOST_REDIRECTIONS):
            if not isinstance(reply, AskError):
                return reply
            address = (reply.host or self._options["host"], reply.port)
            connection = self._connect(address)
            if isinstance(reply, MovedError):
                self._homes[script.key] = address
            else:  # The slot is on its way there.
                connection.send_command("ASKING")
                connection.read_response()
            connection.send_packed_command([script.packed()])
            reply = _read(connection)
        raise redis.RedisError("too many redirections")

    def _connect(self, address: Address) -> Any:
        if address not in self._connections:
            self._connections[address] = self._new_connection(address)
        return self._connections[address]

    def _new_connection(self, address: Address) -> Any:
        elsewhere = {} if address is None else {"host": address[0], "port": address[1]}
        return _connection(self._options | elsewhere)


def _read(connection: Any) -> Any:
    try:
        return connection.read_response()
    except AskError as redirect:
        return redirect.with_traceback(None)
