import re
import weakref
from functools import lru_cache
from typing import Any, Self

from typing_extensions import override

from anyretry._admission.waits import Wait, Waits, patience
from anyretry._guards.store import Replica, Store
from anyretry._values import checks
from anyretry._values.checks import Duration
from anyretry._waiting.latch import Latch
from anyretry.redis import _layout as layout
from anyretry.redis._connections import parse
from anyretry.redis._thread import StoreThread

_LONGEST_WAIT = 0.8  # Socket timeouts come sooner, but they do not cover a hung name look-up.
_SHORTEST_WAIT = 0.1  # So that a call with no time left cannot slip past the shared limit.


class RedisStore(Store):
    """Shares rate limits and circuits between processes, through Redis or Valkey.

    It connects when first needed. If the server fails, guards go on under local state until it is
    back. It is a context manager.

    :param url: A ``redis://``, ``rediss://`` or ``unix://`` URL. For a cluster, that of any node.
    :param sync_every: The most seconds that news of a circuit takes to reach another worker.
    :param prefix: The start of every key.
    """

    def __init__(self, url: str, sync_every: Duration = 0.5, *, prefix: str = "anyretry") -> None:
        options, self._address = parse(url)
        self.sync_every = checks.seconds("sync_every", sync_every, zero=False)
        if not re.fullmatch(r"[^{}\s]+", checks.label("prefix", prefix) or ""):
            raise ValueError(f"prefix must be a word without braces or spaces, not {prefix!r}")
        self.prefix = prefix
        self._url = url
        # Twice as often, which leaves time for the news to be written and read.
        self._thread = StoreThread(options, self._address, self.sync_every / 2)
        self._close = weakref.finalize(self, self._thread.close)  # Which also runs at exit.

    def close(self) -> None:
        """Send any news that is pending, and stop the store's thread. Guards go on locally."""
        self._close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exc_info: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"RedisStore({self._address!r})"

    def __reduce__(self) -> tuple[Any, ...]:
        return _unpickled, (self._url, self.sync_every, self.prefix)

    def __deepcopy__(self, memo: object) -> Self:
        return self

    @override
    def _reserve(
        self, name: str, interval: float, slack: float, patience: float
    ) -> Waits[tuple[bool, float] | None]:
        key = layout.key(self.prefix, "rate", name)
        script, reply = layout.reserve(key, interval, slack, patience), None
        if self._thread.online and (line := self._thread.connections.express_line(key)):
            reply = yield from line.ask(script)
        if reply is None:
            request = self._thread.submit(script)
            yield from self._wait_for(request.done)
            reply = request.reply
        return None if reply is None else layout.read_reservation(reply)

    @override
    def _follow(self, name: str, replica: Replica) -> Latch:
        self._thread.follow(layout.key(self.prefix, "circuit", name), replica)
        return self._sync(replica)

    @override
    def _sync(self, replica: Replica) -> Latch:
        return self._thread.submit(replica).done

    @override
    def _wait_for(self, answered: Latch) -> Waits[None]:
        if not answered.state:
            seconds = max(patience(_LONGEST_WAIT), _SHORTEST_WAIT)
            yield Wait(seconds, (answered,))
            if not answered.state and seconds == _LONGEST_WAIT:
                self._thread.report_outage("no answer")


@lru_cache(maxsize=16)
def _unpickled(url: str, sync_every: float, prefix: str) -> RedisStore:
    """Give a process one store, however many of its tasks arrive with a copy."""
    return RedisStore(url, sync_every, prefix=prefix)
