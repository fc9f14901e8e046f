from collections import OrderedDict, deque
from typing import Any

from typing_extensions import override

from anyretry._admission.gate import Gate
from anyretry._admission.guard import Target
from anyretry._admission.waits import Wait, Waits, patience
from anyretry._errors import BulkheadFull
from anyretry._values import checks
from anyretry._values.checks import Duration
from anyretry._waiting.latch import Latch


class _Places:
    """The state, which is also the ticket: one from before a fork frees no place after it."""

    __slots__ = ("free", "granted", "queue", "unused")

    def __init__(self, limit: int) -> None:
        # A free place is an item here, so that taking or freeing one is atomic, and needs no lock.
        self.free: deque[None] = deque()
        self.unused = limit  # Places that have never been needed, and so take no memory.
        self.queue: OrderedDict[Latch, None] = OrderedDict()
        self.granted: set[Latch] = set()  # Options a place, but not yet awake to take it.


class Bulkhead(Gate[_Places]):
    """Limits the calls in flight, so that one slow backend cannot tie up every worker.

    :param limit: The most calls at once, counting all threads and event loops together.
    :param max_wait: Seconds to queue for a place before :class:`BulkheadFull`. ``None``: no limit
        but the deadline.
    :param name: Its label in errors and events.
    """

    def __init__(
        self, limit: int, max_wait: Duration | None = 0, *, name: str | None = None
    ) -> None:
        self.limit = checks.count("limit", limit)
        self.max_wait = checks.time_limit("max_wait", max_wait)
        self._places = _Places(self.limit)
        super().__init__(limit=limit, max_wait=max_wait, name=name)

    @property
    def in_flight(self) -> int:
        """The number of places taken."""
        return self.limit - self._places.unused - len(self._places.free)

    @override
    def _after_fork(self) -> None:
        super()._after_fork()
        self._places = _Places(self.limit)

    @override
    def _try_enter(self) -> _Places | None:
        places = self._places
        if places.queue:
            return None
        try:
            places.free.pop()
        except IndexError:
            return None
        return places

    @override
    def _enter(self, target: Target) -> Waits[_Places]:
        places, turn, seconds = self._places, Latch(), patience(self.max_wait)
        try:
            with self._lock:
                places.queue[turn] = None
            self._hand_out(places)
            if seconds and not turn.state:
                yield Wait(seconds, (turn,))
        except BaseException:
            if self._claim(places, turn):
                self._exit(places, target, None, None)
            raise
        if self._claim(places, turn):
            return places
        waited = f" after {seconds:.3g} s" if seconds else ""
        raise BulkheadFull(f"{self._title(target)} has all {self.limit} places taken{waited}")

    @override
    def _exit(
        self, ticket: _Places, target: Target, error: BaseException | None, result: Any
    ) -> None:
        # A waiter queues and then looks for a place. This does the reverse, so one sees the other.
        ticket.free.append(None)
        if ticket.queue:
            self._hand_out(ticket)

    def _hand_out(self, places: _Places) -> None:
        while (turn := self._grant(places)) is not None:
            # A waiter whose event loop has closed will never wake, so its place goes to the next.
            if not turn.set() and self._claim(places, turn):
                places.free.append(None)

    def _grant(self, places: _Places) -> Latch | None:
        """Give a place to the first in the queue, if there is one of each."""
        with self._lock:
            if not places.queue:
                return None
            try:
                places.free.pop()
            except IndexError:
                if not places.unused:
                    return None
                places.unused -= 1
            turn, _ = places.queue.popitem(last=False)
            places.granted.add(turn)
            return turn

    def _claim(self, places: _Places, turn: Latch) -> bool:
        """Leave the queue, and tell whether a place was ours. Only the first to ask hears yes."""
        with self._lock:
            places.queue.pop(turn, None)
            granted = turn in places.granted
            places.granted.discard(turn)
        return granted
