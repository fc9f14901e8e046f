"""Where the server is, and how to connect to it: read from a URL, or from a user's client.

A user's client is only read. It may resend a script, wait for ever, or decode its replies, and it
is not ours to change or close, so the store makes connections of its own with the same settings.
"""

import copy
import re
from dataclasses import dataclass, field
from typing import Any, TypeAlias
from urllib.parse import urlsplit

import redis
from redis.connection import parse_url
from redis.sentinel import SentinelConnectionPool

Address: TypeAlias = tuple[str, int]

SILENCE = 0.9  # A server that says nothing for this long is down.

_TIMEOUTS = {"socket_timeout": SILENCE, "socket_connect_timeout": SILENCE}
_PLAIN_REPLIES = {"decode_responses": False, "protocol": 2, "encoding": "utf-8"}
# The starts of the options that resend commands, or tie a connection to the pool that made it.
_NOT_FOR_US = (
    *("retry", "health_check", "parser_class", "cache", "himport", "maint", "orig_", "oss_"),
    *("connection_pool", "max_connections", "timeout"),
)


@dataclass(frozen=True)
class Server:
    """One server, a Sentinel group, or a cluster."""

    label: str  # With no secret in it.
    connection_class: Any
    options: dict[str, Any] = field(repr=False)
    sentinel: Any = None
    service: str = ""
    cluster_nodes: tuple[Address, ...] = ()
    address_remap: Any = None

    def connection(self, address: Address | None = None) -> Any:
        """Make a connection, which has yet to connect."""
        return self.connection_class(**self.options_for(address))

    def options_for(self, address: Address | None) -> dict[str, Any]:
        return self.options | ({"host": address[0], "port": address[1]} if address else {})


def server_of(source: Any) -> Server:
    if isinstance(source, str):
        return _from_url(source.strip())
    if isinstance(source, redis.RedisCluster):
        return _from_cluster(source)
    if not isinstance(source, redis.Redis):
        kind = type(source)
        raise TypeError(
            "RedisStore takes a URL or a sync redis-py client (Redis, RedisCluster, or a "
            f"Sentinel's master_for(...)), not {kind.__module__}.{kind.__name__}. "
            "A sync client serves async code too, and never blocks its event loop"
        )
    if isinstance(pool := source.connection_pool, SentinelConnectionPool):
        return _from_sentinel(pool)
    options = _options_of(pool)
    label = options.get("path") or f"{options.get('host')}:{options.get('port', 6379)}"
    return Server(label, pool.connection_class, options)


def _from_url(url: str) -> Server:
    # redis-py's own messages may quote a piece of the password, so none is passed on.
    try:
        parts = urlsplit(url)
        given = parse_url(parts.scheme + url[len(parts.scheme) :])  # type: ignore[no-untyped-call]
        server = Server(
            f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{parts.path}",
            given.pop("connection_class", redis.Connection),
            _TIMEOUTS | _ours(given),
        )
        server.connection()
        if parts.scheme == "unix":
            is_whole = bool(parts.path)
        else:
            is_whole = bool(parts.hostname and re.fullmatch(r"(/\d*)?/?", parts.path))
        if is_whole and not parts.fragment and (not parts.query or "=" in parts.query):
            return server
    except (TypeError, ValueError, redis.RedisError):
        pass
    raise ValueError(
        "url must look like redis://[user:password@]host[:port][/db], or use rediss:// or "
        "unix://, with only redis-py's options after `?`; percent-encode a password's / ? # @"
    )


def _from_cluster(client: Any) -> Server:
    nodes = client.get_nodes()
    pool = client.get_redis_connection(nodes[0]).connection_pool
    return Server(
        f"the cluster of {nodes[0].name}",
        pool.connection_class,
        _options_of(pool),
        cluster_nodes=tuple((node.host, node.port) for node in nodes),
        address_remap=client.nodes_manager.address_remap,
    )


def _from_sentinel(pool: Any) -> Server:
    if not pool.is_master:
        raise ValueError("RedisStore writes, so it needs a Sentinel's master_for(), not a replica")
    sentinel = copy.copy(pool.sentinel_manager)
    sentinel.sentinels = [
        redis.Redis.from_pool(redis.ConnectionPool(theirs.connection_class, **_options_of(theirs)))
        for theirs in (client.connection_pool for client in sentinel.sentinels)
    ]
    is_tls = issubclass(pool.connection_class, redis.SSLConnection)
    return Server(
        f"the Sentinel service {pool.service_name}",
        redis.SSLConnection if is_tls else redis.Connection,
        _options_of(pool),
        sentinel=sentinel,
        service=pool.service_name,
    )


def _options_of(pool: Any) -> dict[str, Any]:
    return _ours(pool.connection_kwargs) | _TIMEOUTS


def _ours(options: dict[str, Any]) -> dict[str, Any]:
    kept = {name: value for name, value in options.items() if not name.startswith(_NOT_FOR_US)}
    return kept | _PLAIN_REPLIES
