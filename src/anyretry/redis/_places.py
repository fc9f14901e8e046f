"""A worker's stock of a shared bulkhead: the places that Redis has leased to it.

Redis deals the places evenly among the workers that want them. A worker hands its own from call to
call without a round trip, and gives one back when no call wants it, or it is due to another worker.
"""

import math

from typing_extensions import override

from anyretry._admission.call import Call
from anyretry._admission.contract import ASK_THE_STORE, Contract
from anyretry._waiting.clock import REAL
from anyretry.redis import _layout as layout
from anyretry.redis._layout import Lease, Script
from anyretry.redis._stock import Stock
from anyretry.redis._thread import NEVER, StoreThread, Talk

_POLL_EVERY = 0.05
_POLLS_A_SECOND = 80  # From the whole fleet, so that each worker asks less often in a long line.
_SLOWEST_POLL = 0.5
_STAYS_IN_LINE = 2.0  # Without being heard from.
_TURN = 0.4  # With more workers than places, each has them for this long, or for one call.
_LONGEST_HOLD = 0.9  # For a place that no call takes.
_RENEW_EVERY = 1.0  # At least, so that a server that was emptied soon knows of every place again.
_GRACE = 2.0  # The time that the other workers get to tell such a server of theirs.
_INSISTENT = 0.15  # Calls that are refused this often, for this long, count as one that waits.


class Places(Stock):
    def __init__(self, thread: StoreThread, gate: Contract, name: str, lease: float) -> None:
        self._key = layout.key(thread.prefix, "places", name)
        self._lease = lease
        self._limit = 0
        super().__init__(thread, gate)

    @override
    def start_afresh(self) -> None:
        super().start_afresh()
        self._running: set[Call] = set()
        self._confirmed = Lease(0, 0, 0, 1, False)  # The server's last word.
        self._usable = 0  # Of those, the places that calls may take until `_good_until`.
        self._good_until = -math.inf
        self._is_listed = False  # The server has a field for this worker.
        self._is_asking = self._is_full = False
        self._is_fresh = False  # A place has come that no call has taken yet.
        self._idle_since = math.inf
        self._ticket: int | None = None  # Its rank in the line of workers.
        self._turn_ends = math.inf
        self._first_order_at = self._last_order_at = -math.inf  # Since a call last started.
        self._cap, self._cap_until = 0, -math.inf  # While the server may not know of all places.

    def configure(self, limit: int) -> None:
        self._limit, self._usable, self._is_full = limit, min(self._usable, limit), False

    def delay(self, call: Call) -> float:
        if self.is_alone:
            return 0.0 if len(self._running) < self._allowed_alone() else math.inf
        if len(self._running) < self._usable and REAL.now() < self._good_until:
            return 0.0
        # Only those who waited for an answer go by it. Anyone who comes later asks for themselves.
        return math.inf if self._is_full and self._has_waiters() else ASK_THE_STORE

    def _allowed_alone(self) -> int:
        # Any more could pass the limit, since one other worker may hold all the rest.
        return min(self._confirmed.held or 1, self._limit) if self.thread.workers else self._limit

    def take(self, call: Call) -> None:
        self._running.add(call)
        self._is_fresh, self._idle_since = False, math.inf
        self._first_order_at = self._last_order_at = -math.inf

    def release(self, call: Call) -> None:
        self._running.discard(call)
        if len(self._running) < self._usable and self._has_waiters():
            self._answer()  # The place is for the next call, which may be waiting for the server.
        elif not self.is_alone:
            self.thread.call(self)

    @override
    def _order(self, gate: Contract, call: Call) -> bool:
        self._is_full = False
        if self.delay(call) != ASK_THE_STORE:
            return False
        now, self._idle_since = REAL.now(), math.inf
        if now > self._last_order_at + _INSISTENT:
            self._first_order_at = now
        self._last_order_at = now
        if not self._is_asking:
            self.thread.call(self)
            self._is_asking = True
        return True

    @override
    def _regroup(self) -> None:
        self._is_asking = self._is_full = False
        if not self.thread.online and self.thread.workers:
            self._cap, self._cap_until = self._allowed_alone(), math.inf
        elif self.thread.online and self._cap_until == math.inf:
            self._cap_until = REAL.now() + _GRACE
        if not self.is_alone and (self._running or self._is_listed):
            self.thread.call(self)

    @override
    def talk(self) -> Talk:
        script, wanted = self._joint.run(self._speak)
        if script is None:
            self._wake()
            return NEVER
        [reply] = yield [script]
        seconds = self._joint.run(self._hear, layout.read_lease(reply), wanted)
        self._wake()
        return seconds

    def _waiting(self, now: float) -> tuple[int, bool]:
        """Give the number of places to ask for, and whether to stand in the line of workers."""
        if self.is_alone or now > self._idle_since + _LONGEST_HOLD:
            return 0, False
        is_insistent = (
            max(self._first_order_at + _INSISTENT, now - _INSISTENT) < self._last_order_at
        )
        # A call that has been given a place may now be waiting for a slot.
        is_expected = self._is_fresh and self._has_waiters()
        calls = list(self._in_line(self._limit))
        if calls and any(gate.spacing(calls[0]) for gate in calls[0].gates):
            del calls[len(self._running) + 1 :]  # A rate limit may let only a few of them start.
        waiting = len(calls) or int(is_insistent or is_expected)
        return waiting, is_insistent or ((gate := self._gate()) is not None and gate.max_wait != 0)

    def _speak(self) -> tuple[Script | None, int]:
        now, running = REAL.now(), len(self._running)
        waiting, is_in_line = self._waiting(now)
        wanted = asked = running + waiting
        if now < self._cap_until:
            asked = max(min(wanted, self._cap), running)
        is_live = now < self._good_until
        self._usable = min(self._usable, wanted) if is_live else 0
        keep = max(running, self._usable)
        if self.is_alone and not self.thread.closed:
            keep = asked = max(running, self._confirmed.held)
        if not (keep or wanted or self._is_listed or self.has_failed):
            self._is_asking = self._is_full = False
            return None, 0
        if now >= self._turn_ends or (not waiting and self._turn_ends == math.inf):
            self._ticket, self._turn_ends = None, math.inf
        script = layout.lease(
            self._key,
            self._id,
            limit=self._limit,
            keep=keep,
            wanted=asked,
            ticket=self._ticket,
            waits_for=min(_STAYS_IN_LINE, self._lease) if is_in_line else 0.0,
            life=self._lease,
            is_known=self._is_listed and is_live and now >= self._cap_until,
        )
        self._is_listed = bool(keep or asked)
        return script, wanted

    def _hear(self, lease: Lease, wanted: int) -> float:
        now, running = REAL.now(), len(self._running)
        if lease.was_forgotten:
            self._cap, self._cap_until = lease.held, now + _GRACE
        usable = min(lease.held, lease.due, self._limit)
        self._is_fresh = usable > running and (self._is_fresh or usable > self._usable)
        self._confirmed, self._usable, self._good_until = lease, usable, now + self._lease
        self._is_asking, self._is_full = False, wanted > max(usable, running)
        self._idle_since = min(self._idle_since, now) if usable > running else math.inf
        self._ticket = lease.ticket
        if lease.held >= lease.due > 0:
            self._turn_ends = min(self._turn_ends, now + _TURN)
        return self._next_turn(lease, wanted)

    def _next_turn(self, lease: Lease, wanted: int) -> float:
        usable, running = self._usable, len(self._running)
        renewal = min(self._lease / 3, _RENEW_EVERY)
        if self.is_alone:
            return renewal if lease.held else NEVER
        if lease.held > max(running, usable):
            return 0.0
        if usable > running:
            return min(_POLL_EVERY, renewal)
        if wanted > running or self._has_waiters():
            return min(max(lease.workers / _POLLS_A_SECOND, _POLL_EVERY), _SLOWEST_POLL, renewal)
        return renewal if self._is_listed else NEVER
