"""The store's connections: one to each primary. Only the store's thread uses them."""

import math
import socket
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import redis
from redis.backoff import NoBackoff
from redis.cluster import ClusterNode
from redis.exceptions import AskError
from redis.retry import Retry

from anyretry._waiting.clock import REAL
from anyretry.redis._clients import Address, Server
from anyretry.redis._layout import Script

_MOST_STEPS = 6  # The round trips that it can take to connect.


class Connections:
    def __init__(self, server: Server) -> None:
        self._server = server
        self._open: dict[Address | None, Any] = {}  # None is the server's own address.
        self._primary: Address | None = None
        self._cluster: Any = None  # It knows where each key lives, and follows redirections.
        self._is_lost = True
        # Sockets time out by themselves. This is for what cannot: a name look-up, or users' code.
        self.overdue_at = math.inf

    def run(self, scripts: Sequence[Script]) -> list[Any]:
        """Run scripts, in one round trip. Give each one's reply, or its error."""
        were_open = bool(self._open)
        replies = self._run(scripts)
        # Servers and proxies drop idle connections, which is no outage.
        dropped = [n for n, reply in enumerate(replies) if type(reply) is redis.ConnectionError]
        if were_open and dropped:
            for n, reply in zip(dropped, self._run([scripts[n] for n in dropped]), strict=True):
                replies[n] = reply
        return replies

    def primaries(self) -> set[Address | None]:
        if self._cluster is None:
            return {self._primary}
        return {(node.host, node.port) for node in self._cluster.get_primaries()}

    def connect(self, address: Address | None) -> Any:
        """Open a new connection, which is the caller's to close."""
        options = self._server.options_for(address)
        if "host" in options:
            self.expect_progress(steps=1)
            socket.getaddrinfo(options["host"], None)
        self.expect_progress()
        connection = self._server.connection(address)
        connection.connect()
        self.expect_progress()
        return connection

    def expect_progress(self, steps: int = _MOST_STEPS) -> None:
        self.overdue_at = REAL.now() + steps * self._server.options["socket_timeout"]

    def look_again(self) -> None:
        """Before the next round trip, find out whether a replica has taken over."""
        self._is_lost = True

    def close(self) -> None:
        while self._open:
            self._open.popitem()[1].disconnect()
        self._replace_cluster(None)
        for client in self._server.sentinel.sentinels if self._server.sentinel else ():
            client.close()

    def _run(self, scripts: Sequence[Script]) -> list[Any]:
        by_home: dict[Address | None, list[int]] = {}
        try:
            if self._is_lost:
                self._find_primaries()
            for n, script in enumerate(scripts):
                by_home.setdefault(self._home_of(script.key), []).append(n)
        except Exception as error:
            self._is_lost = True
            return [error] * len(scripts)

        # A node that fails spoils only its own scripts, so leases on the others are still renewed.
        replies: dict[int, Any] = {}
        for step in self._send, self._receive:
            for home, numbers in list(by_home.items()):
                try:
                    replies.update(step(home, {n: scripts[n] for n in numbers}))
                except Exception as error:
                    replies.update(dict.fromkeys(by_home.pop(home), error))
                    self._is_lost = True
                    if home in self._open:
                        self._open.pop(home).disconnect()
        return [self._follow(script, replies[n]) for n, script in enumerate(scripts)]

    def _send(self, home: Address | None, scripts: dict[int, Script]) -> dict[int, Any]:
        connection = self._connection_to(home)
        commands = [script.command for script in scripts.values()]
        connection.send_packed_command(connection.pack_commands(commands))
        return {}

    def _receive(self, home: Address | None, scripts: dict[int, Script]) -> dict[int, Any]:
        return {n: read_reply(self._open[home]) for n in scripts}

    def _follow(self, script: Script, reply: Any) -> Any:
        if isinstance(reply, AskError) and self._cluster:  # MovedError is one too.
            self.expect_progress()
            try:
                return self._cluster.execute_command(*script.command)
            except Exception as error:
                return error
        return reply

    def _connection_to(self, home: Address | None) -> Any:
        if home not in self._open:
            self._open[home] = self.connect(home)
        return self._open[home]

    def _home_of(self, key: str) -> Address | None:
        if self._cluster is None:
            return self._primary
        node = self._cluster.get_node_from_key(key)
        return node.host, node.port

    def _find_primaries(self) -> None:
        server = self._server
        self.expect_progress()
        if server.sentinel:
            try:
                self._primary = server.sentinel.discover_master(server.service)
            except redis.RedisError:  # The last primary may well be the primary still.
                if self._primary is None:
                    raise
        elif self._cluster:
            with suppress(Exception):  # The old map still serves the nodes that are up.
                self._map_cluster()
        else:
            self.close()  # The name may lead to another server by now.
            if server.cluster_nodes or self._is_cluster_node():
                self._map_cluster()
        for home in self._open.keys() - self.primaries():
            self._open.pop(home).disconnect()
        self._is_lost = False

    def _is_cluster_node(self) -> bool:
        connection = self._connection_to(None)
        connection.send_command("HELLO", 2)  # Which no ACL can refuse.
        facts = read_reply(connection)
        return "host" in self._server.options and isinstance(facts, list) and b"cluster" in facts

    def _map_cluster(self) -> None:
        server = self._server

        # RedisCluster passes on only the options that it knows of, which leaves out some for TLS.
        class Connection(server.connection_class):  # type: ignore[name-defined,misc]
            def __init__(self, host: str, port: int, **ignored: Any) -> None:
                super().__init__(**server.options_for((host, port)))

        known = self._cluster.get_nodes() if self._cluster else []
        seeds = server.cluster_nodes or [(server.options["host"], server.options.get("port", 6379))]
        host, port = seeds[0]
        cluster = redis.RedisCluster(
            url=f"redis://[{host}]:{port}" if ":" in host else f"redis://{host}:{port}",
            startup_nodes=[
                ClusterNode(*address)  # type: ignore[no-untyped-call]
                for address in [*((node.host, node.port) for node in known), *seeds]
            ],
            connection_class=Connection,
            address_remap=server.address_remap,
            require_full_coverage=False,
            retry=Retry(NoBackoff(), 0),
            protocol=2,
        )
        self._replace_cluster(cluster)

    def _replace_cluster(self, cluster: Any) -> None:
        if self._cluster:
            self._cluster.disconnect_connection_pools()
        self._cluster = cluster


def read_reply(connection: Any) -> Any:
    """Give the next reply. The server's refusal of one command is a reply like any other."""
    try:
        return connection.read_response()
    except redis.ResponseError as error:
        return error.with_traceback(None)
