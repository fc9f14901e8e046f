import math
from typing import Any

from typing_extensions import override

from anyretry._admission.call import Call
from anyretry._admission.contract import title
from anyretry._admission.guard import Gate
from anyretry._admission.stateful import Setting, clock_setting
from anyretry._classify.http import status_of
from anyretry._errors import BulkheadFull, shows_timeout, underlying
from anyretry._guards.adaptive_bulkhead.capacity import Capacity, Ticket
from anyretry._values import checks
from anyretry._values.checks import Duration
from anyretry._waiting.clock import Clock

# Unavailable, timed out at a gateway (504, and Cloudflare's 522 and 524), or overloaded.
_OVERLOAD = {503, 504, 522, 524, 529}
# A cancelled call counts as a timeout if it ran this many times as long as calls usually do.
_OVERDUE = 2
# After this many seconds with no call, the limit is stale.
_STALE = 60.0


class AdaptiveBulkhead(Gate):
    """Finds how many calls the backend can run at once, from latency, timeouts and 503s.

    :param min_limit: The fewest places that it will go down to.
    :param max_limit: The most places that it will go up to.
    :param max_wait: Seconds to queue for a place before :class:`BulkheadFull`. ``None``: no limit
        but the deadline.
    :param name: Its label in errors and events.
    :param clock: A :class:`~anyretry.testing.VirtualClock`, for tests.
    """

    kind = "adaptive_bulkhead"
    min_limit = Setting[int](checks.count)
    max_limit = Setting[int](checks.count)
    clock = clock_setting()

    def __init__(
        self,
        min_limit: int = 1,
        max_limit: int = 1000,
        max_wait: Duration | None = None,
        *,
        name: str | None = None,
        clock: Clock | None = None,
    ) -> None:
        self._running: dict[Call, tuple[Capacity, Ticket]] = {}
        self._capacity = Capacity(1, 1)
        super().__init__(
            min_limit=min_limit, max_limit=max_limit, max_wait=max_wait, name=name, clock=clock
        )
        _check_order(self.min_limit, self.max_limit)

    @property
    def limit(self) -> int:
        """The number of calls that it now allows at once."""
        return self._capacity.limit

    @property
    def in_flight(self) -> int:
        """The number of places taken. Just after a cut, it can be above the limit."""
        return len(self._running)

    @override
    def update(self, **settings: Any) -> None:
        bounds = ("min_limit", "max_limit")
        _check_order(*(checks.count(it, settings.get(it, getattr(self, it))) for it in bounds))
        super().update(**settings)

    @override
    def configure(self) -> None:
        self._capacity.bound(self.min_limit, self.max_limit)

    @override
    def forget(self) -> None:
        self._capacity = Capacity(self.min_limit, self.max_limit)
        self._last_end = -math.inf

    @override
    def delay(self, call: Call, now: float) -> float:
        return 0.0 if len(self._running) < self._capacity.limit else math.inf

    @override
    def take(self, call: Call, now: float) -> None:
        self._running[call] = self._capacity, self._capacity.start(now, len(self._running) + 1)

    @override
    def judge(self, call: Call) -> None:
        if call.outcome == "error":
            call.notes[self] = _shows_overload(call.result if call.error is None else call.error)
        elif call.outcome == "cut_off":
            call.notes[self] = isinstance(call.error, Exception)  # By a deadline, not a cancel.

    @override
    def release(self, call: Call, now: float) -> None:
        if (taken := self._running.pop(call, None)) is None:
            return
        capacity, ticket = taken  # After a reset, this is the capacity that was forgotten.
        self._last_end = now
        if call.answered is not None:  # The rest of a generator's time may be its consumer's.
            capacity.succeeded(ticket, now, call.answered - call.started)
        elif call.outcome == "ok":
            capacity.succeeded(ticket, now, now - ticket.started)
        elif self._was_dropped(call, now - ticket.started):
            capacity.dropped(ticket)
        else:
            capacity.ignore(ticket)

    def _was_dropped(self, call: Call, ran: float) -> bool:
        is_overload: bool = call.notes.pop(self, False)
        if call.outcome != "cut_off":
            return is_overload
        # A caller who gives up sooner than a healthy call takes says nothing about the backend.
        if (usual := self._capacity.latency) is None:
            return is_overload
        return ran > (usual if is_overload else _OVERDUE * usual)

    @override
    def refusal(self, call: Call, seconds: float | None) -> BulkheadFull:
        waited = f" after {call.waited:.3g} s" if call.waited else ""
        return BulkheadFull(f"{title(self, call.target)} has all {self.limit} places taken{waited}")

    @override
    def is_idle(self, now: float) -> bool:
        is_stale = not self._capacity.has_learnt or now - self._last_end >= _STALE
        return is_stale and not self._running

    @override
    def snapshot(self) -> dict[str, Any]:
        figures = {"in_flight": self.in_flight, "limit": self.limit, "queued": self.queued}
        return super().snapshot() | figures

    @override
    def _sees_every_call(self) -> bool:
        return False

    @override
    def _after_fork(self) -> None:
        super()._after_fork()
        self._running = {}
        self.forget()  # The round under way waits for calls that will never end here.


def _check_order(min_limit: int, max_limit: int) -> None:
    if min_limit > max_limit:
        raise ValueError(f"min_limit ({min_limit}) must not be above max_limit ({max_limit})")


def _shows_overload(outcome: object) -> bool:
    statuses = {status for link in underlying(outcome) if (status := status_of(link))}
    return bool(statuses & _OVERLOAD) if statuses else shows_timeout(outcome)
