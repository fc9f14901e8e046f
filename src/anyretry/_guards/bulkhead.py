import math
from typing import Any

from typing_extensions import override

from anyretry._admission.call import Call
from anyretry._admission.contract import ASK_THE_STORE, title
from anyretry._admission.guard import Gate
from anyretry._admission.stateful import Setting
from anyretry._admission.waits import Waits
from anyretry._errors import BulkheadFull
from anyretry._guards.store import NO_TIME, Places, Store, check_store, store_setting
from anyretry._values import checks
from anyretry._values.checks import Duration


class Bulkhead(Gate):
    """Limits the calls in flight, so that one slow backend cannot tie up every worker.

    :param limit: The most calls at once, counting all threads and event loops together.
    :param max_wait: Seconds to queue for a place before :class:`BulkheadFull`. ``None``: no limit
        but the deadline.
    :param name: Its label in errors and events, and its key in a store.
    :param store: A :class:`~anyretry.redis.RedisStore`, to share the places with other workers.
    """

    kind = "bulkhead"
    limit = Setting[int](checks.count)
    store = store_setting()

    def __init__(
        self,
        limit: int,
        max_wait: Duration | None = 0,
        *,
        name: str | None = None,
        store: Store | None = None,
    ) -> None:
        check_store(store, name)
        self._places: Places | None = None
        self._running: set[Call] = set()  # Not a count, which one repeated release would spoil.
        super().__init__(limit=limit, max_wait=max_wait, name=name, store=store)
        if store is not None and name is not None:
            self._places = store._places(name, self)
            self._joint.run(self.configure)

    @property
    def in_flight(self) -> int:
        """The number of places taken, in this process."""
        return len(self._running)

    @override
    def configure(self) -> None:
        self._limit = self.limit
        if self._places:
            self._places.configure(self.limit)

    @override
    def delay(self, call: Call, now: float) -> float:
        if self._places is not None:
            return self._places.delay(call)
        return 0.0 if len(self._running) < self._limit else math.inf

    @override
    def _fetch(self, call: Call) -> Waits[None]:
        assert self._places is not None
        return self._places.fetch(call)

    @override
    def take(self, call: Call, now: float) -> None:
        self._running.add(call)
        if self._places is not None:
            self._places.take(call)

    @override
    def release(self, call: Call, now: float) -> None:
        self._running.discard(call)
        if self._places is not None:
            self._places.release(call)

    @override
    def refusal(self, call: Call, seconds: float | None) -> BulkheadFull:
        if self._places and self._places.delay(call) == ASK_THE_STORE:
            return BulkheadFull(f"{title(self, call.target)} {NO_TIME}")
        waited = f" after {call.waited:.3g} s" if call.waited else ""
        return BulkheadFull(f"{title(self, call.target)} has all {self.limit} places taken{waited}")

    @override
    def is_idle(self, now: float) -> bool:
        return not self._running

    @override
    def snapshot(self) -> dict[str, Any]:
        figures = {"in_flight": self.in_flight, "limit": self.limit, "queued": self.queued}
        return super().snapshot() | figures

    @override
    def _after_fork(self) -> None:
        super()._after_fork()
        self._running = set()
