import re
import weakref
from functools import lru_cache
from typing import Any, Self

import redis
from typing_extensions import override

from anyretry._admission.contract import Contract
from anyretry._guards.store import Replica, Store
from anyretry._values import checks
from anyretry._values.checks import Duration
from anyretry.redis._circuits import Circuits, Feed
from anyretry.redis._clients import server_of
from anyretry.redis._places import Places
from anyretry.redis._slots import Slots
from anyretry.redis._thread import StoreThread


class RedisStore(Store):
    """Shares rate limits, bulkheads and circuits between processes, through Redis or Valkey.

    It connects when its first guard is built. If the server fails, each worker keeps to its share
    until it is back. It is a context manager.

    :param url: A ``redis://``, ``rediss://`` or ``unix://`` URL; for a cluster, that of any node.
        Or a sync redis-py client: ``Redis``, ``RedisCluster``, or a Sentinel's ``master_for(...)``.
        The store makes its own connections with the client's settings, and leaves the client alone.
    :param sync_every: The most seconds that news of a circuit takes to reach another worker.
    :param lease: The most seconds for which a dead worker keeps its places in a bulkhead.
    :param prefix: The start of every key.
    """

    def __init__(
        self,
        url: str | redis.Redis | redis.RedisCluster,
        sync_every: Duration = 0.5,
        *,
        lease: Duration = 10,
        prefix: str = "anyretry",
    ) -> None:
        server = server_of(url)
        self.sync_every = checks.seconds("sync_every", sync_every, zero=False)
        self.lease = checks.seconds("lease", lease, zero=False)
        if not re.fullmatch(r"[^{}\s]+", checks.label("prefix", prefix) or ""):
            raise ValueError(f"prefix must be a word without braces or spaces, not {prefix!r}")
        self.prefix = prefix
        self._url = url if isinstance(url, str) else None
        self._thread = StoreThread(server, prefix)
        # Twice as often, which leaves time for the news to be written and read.
        self._circuits = Circuits(self._thread, self.sync_every / 2)
        self._close = weakref.finalize(self, self._thread.close)  # Which also runs at exit.

    def close(self) -> None:
        """Send any news, give back what is unused, and stop the thread. Guards go on locally."""
        self._close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exc_info: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"RedisStore({self._thread.server.label!r})"

    def __reduce__(self) -> tuple[Any, ...]:
        if self._url is None:
            raise TypeError(
                "a RedisStore that was given a client cannot be pickled; give it a URL, or build "
                "it in each process"
            )
        return _unpickled, (self._url, self.sync_every, self.prefix, self.lease)

    def __deepcopy__(self, memo: object) -> Self:
        return self

    @override
    def _slots(self, name: str, gate: Contract) -> Slots:
        return Slots(self._running(), gate, name)

    @override
    def _places(self, name: str, gate: Contract) -> Places:
        return Places(self._running(), gate, name, self.lease)

    @override
    def _feed(self, name: str, replica: Replica) -> Feed:
        self._running()
        return self._circuits.follow(name, replica)

    def _running(self) -> StoreThread:
        # Not at the first call: a worker that is idle until an outage must know its share too.
        self._thread.start()
        return self._thread


@lru_cache(maxsize=16)
def _unpickled(url: str, sync_every: float, prefix: str, lease: float) -> RedisStore:
    """Give a process one store, however many of its tasks arrive with a copy."""
    return RedisStore(url, sync_every, lease=lease, prefix=prefix)
