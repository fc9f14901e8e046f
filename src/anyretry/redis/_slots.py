"""A worker's stock of a shared rate limit: one short run of slots, booked for those in line."""

import math
from dataclasses import dataclass
from typing import Any

from typing_extensions import override

from anyretry._admission.call import Call
from anyretry._admission.contract import ASK_THE_STORE, Contract
from anyretry._admission.waits import time_allowed
from anyretry._waiting.clock import REAL
from anyretry.redis import _layout as layout
from anyretry.redis._layout import Booking, Script
from anyretry.redis._run import LONGEST_HOLD, Run
from anyretry.redis._share import CLAIM_LIFE, Share
from anyretry.redis._stock import Stock
from anyretry.redis._thread import NEVER, StoreThread, Talk

_HORIZON = 0.9  # No slot is booked further ahead, so a worker that dies holds up nobody for long.
_SHORT_RUN = 0.25  # With a nearby server, no more is booked at once, so that workers take turns.
_ASK_EVERY = 1.0  # However far off the next slot is, since a refund may bring it nearer.
_LARGEST_ORDER = 1000
_MOST_MISSES = 10
# A caller in a tight loop is sent a little extra, or round trips would set its pace: this many
# seconds of the limit, or this part of its burst.
_SPARE_SECONDS = 0.01
_SPARE_BURST = 0.001
_TIGHT_LOOP = 0.005


@dataclass(slots=True)
class _News:
    """What the server has yet to hear."""

    change: float = 0.0
    floor: float = -math.inf
    reset: bool = False


@dataclass(slots=True)
class _Order:
    within: float  # How far off its first slot may be.
    lengths: list[float] | None = None  # Known once it has been sent.


class Slots(Stock):
    def __init__(self, thread: StoreThread, gate: Contract, name: str) -> None:
        self._key, self._pause_key, self._claims_key = (
            layout.key(thread.prefix, kind, name) for kind in ("rate", "pause", "claims")
        )
        self._interval = self._slack = self._lateness = 0.0
        # The next free slot, as last heard. Without the server, this worker moves it on by itself.
        self._next = self._paused_until = -math.inf
        super().__init__(thread, gate)

    @override
    def start_afresh(self) -> None:
        super().start_afresh()
        self._share = Share(self.thread)
        self._run: Run | None = None
        self._news: _News | None = None
        self._ordered: _Order | None = None
        self._ask_at = -math.inf  # Until then, the next slot is known to be too far off to book.
        self._used_alone_until = -math.inf
        self._streak, self._taken_at = 0, -math.inf  # The calls of a tight loop, and its last.
        self._most, self._misses = _LARGEST_ORDER, 0
        self._round_trip = 0.0

    def configure(self, interval: float, slack: float, lateness: float) -> None:
        self._interval, self._slack = interval, slack
        self._lateness = min(lateness, LONGEST_HOLD)
        self._ask_at = -math.inf

    @property
    def paused_for(self) -> float:
        return max(self._paused_until - REAL.now(), 0.0)

    @property
    def is_idle(self) -> bool:
        return max(self._next + self._slack, self._paused_until) <= REAL.now()

    def delay(self, call: Call, length: float) -> float:
        now, run = REAL.now(), self._run
        if self.is_alone or (self._news and self._news.floor > now):
            return max(self._next, self._paused_until, now) - now
        if run is not None and (start := run.start_of(length, now)) is not None:
            return max(start - now, min(length - run.left, 0.0))  # Less than 0 is room to spare.
        # Only those who waited for an answer go by it. Anyone who comes later asks for themselves.
        if now < self._ask_at and (run is None or run.is_used_up) and self._has_waiters():
            return self._next - now
        return ASK_THE_STORE

    def take(self, call: Call, length: float) -> None:
        now = REAL.now()
        self._share.count(length, now)
        self._streak, self._taken_at = self._streak + 1, now
        if self._run is not None and not self.is_alone:
            self._run.take(length, now)
            return
        earliest = now - self._slack - min(call.waited, self._lateness)
        self._next = max(self._next, earliest) + length / self._share.part
        self._used_alone_until = min(self._next, now + length)

    def settle(self, seconds: float) -> None:
        change = seconds / self._share.part if self.is_alone else seconds
        self._next = max(self._next, REAL.now() - self._slack) + change
        if not self.is_alone:
            self._tell().change += seconds

    def pause(self, seconds: float) -> None:
        self._paused_until = max(self._paused_until, REAL.now() + seconds)
        self._tell().floor = self._paused_until

    def reset(self) -> None:
        self._run, self._news = None, _News(reset=True)
        self._next = self._paused_until = self._used_alone_until = -math.inf
        self._tell()

    def _tell(self) -> _News:
        news = self._news = self._news or _News()
        self._ask_at = -math.inf
        if not self.is_alone:
            self.thread.call(self)
        return news

    @override
    def _order(self, gate: Contract, call: Call) -> bool:
        self._ask_at = -math.inf
        if self.delay(call, gate.spacing(call)) != ASK_THE_STORE:
            return False
        if self._ordered is None:
            if REAL.now() > self._taken_at + _TIGHT_LOOP:
                self._streak = 0
            self.thread.call(self)  # First, so that no interrupt can leave an order unsent.
            self._ordered = _Order(
                0.0 if call.is_copy else min(time_allowed(gate.max_wait), _HORIZON)
            )
        return True

    @override
    def _regroup(self) -> None:
        self._ordered, self._ask_at = None, -math.inf
        if self.thread.closed:
            self._next = -math.inf  # From here on, it is a limit of its own.
        elif not self.is_alone and (self._news or self._share.report_at < NEVER):
            self.thread.call(self)

    @override
    def talk(self) -> Talk:
        if said := self._joint.run(self._speak):
            sent_at = REAL.now()
            replies = yield list(said.values())
            self._round_trip = REAL.now() - sent_at
            self._joint.run(self._hear, dict(zip(said, replies, strict=True)))
        now, run = REAL.now(), self._run
        self._wake()
        if self.is_alone:
            return NEVER
        ask_at = self._ask_at if self._ask_at > now else NEVER
        lapses_at = run.ready_at + LONGEST_HOLD if run else NEVER
        return min(ask_at, lapses_at, self._share.report_at) - now

    def _speak(self) -> dict[str, Script]:
        now = REAL.now()
        said = {"amend": self._amend(now), "book": self._book(now), "claim": self._claim(now)}
        return {kind: script for kind, script in said.items() if script}

    def _amend(self, now: float) -> Script | None:
        news, self._news = self._news, None
        if self.has_failed or self._used_alone_until > -math.inf:
            # What was used meanwhile is not to be had again, and a pause may have been lost.
            news = news or _News()
            news.floor = max(self._used_alone_until, self._paused_until)
        unused = self._give_up_run(now, is_void=news is not None and news.floor > now)
        if not (news or unused):
            return None
        news = news or _News()
        return layout.amend(
            self._key,
            self._pause_key,
            slack=self._slack,
            interval=self._interval,
            change=news.change,
            floor=news.floor - now,
            reset=news.reset,
            unused=unused.remains(self._interval, now) if unused else None,
        )

    def _give_up_run(self, now: float, *, is_void: bool) -> Run | None:
        """Let go of a run that will serve no more calls, and give it if part of it is unused."""
        if (run := self._run) is None:
            return None
        if self._ordered:
            # Calls that something else holds up must not go on booking what they cannot use.
            if run.taken < run.calls:
                self._most = run.taken or 1
            else:
                self._most = min(self._most * 5 // 4 + 1, _LARGEST_ORDER)
            self._misses = 0 if run.taken else min(self._misses + 1, _MOST_MISSES)
        elif is_void or self.thread.closed or now >= run.ready_at + LONGEST_HOLD:
            self._most, self._misses = _LARGEST_ORDER, 0
        else:
            return None
        self._run = None
        return None if run.is_used_up else run

    def _book(self, now: float) -> Script | None:
        order, gate = self._ordered, self._gate()
        if order is None or gate is None:
            return None
        reach = min(_SHORT_RUN + 20 * self._round_trip, _HORIZON)
        reach = reach if gate.max_wait is None else min(reach, gate.max_wait)
        order.lengths, calls, total = [], [], 0.0
        for call in self._in_line(self._most):
            if total > reach + self._slack + self._interval / 2:
                break
            order.lengths.append(gate.spacing(call))
            calls.append(call)
            total += order.lengths[-1]
        if not order.lengths:
            self._ordered = None
            return None
        self._share.count(total, now)
        if any(sum(map(other.spacing, calls)) > total * 1.001 for other in calls[0].gates):
            reach = min(reach, self._lateness)  # A tighter limit sets the pace. More would lapse.
        spare = 0.0
        if length := order.lengths[0]:
            most = max(_SPARE_SECONDS, self._slack * _SPARE_BURST)
            spare = length * min(self._streak, most // length)
        return layout.book(
            self._key,
            order.lengths,
            slack=self._slack,
            first_within=order.within,
            rest_within=reach,
            spare=spare,
            spare_within=_SPARE_SECONDS,
        )

    def _claim(self, now: float) -> Script | None:
        # The reply tells of any pause, which a worker that holds slots must hear of.
        is_holding = self._run is not None and not self._run.is_used_up
        if self.is_alone or (demand := self._share.report(now, anyway=is_holding)) is None:
            return None
        return layout.claim(self._claims_key, self._pause_key, self._id, demand, CLAIM_LIFE)

    def _hear(self, replies: dict[str, Any]) -> None:
        now = REAL.now()
        if "amend" in replies:
            self._used_alone_until = self._ask_at = -math.inf
            if not self.is_alone:
                self._next = now + layout.read_wait(replies["amend"])
        if "book" in replies and (order := self._ordered) and order.lengths:
            self._stock_up(order.lengths, order.within, layout.read_booking(replies["book"]), now)
        if "claim" in replies:
            self._share.hear(claim := layout.read_claim(replies["claim"]))
            if not self._news:
                self._paused_until = now + claim.pause
            margin = self._lateness + self._round_trip
            if claim.pause > 0 and self._run and self._run.ready_at + margin < now + claim.pause:
                self._run = None

    def _stock_up(self, lengths: list[float], within: float, booking: Booking, now: float) -> None:
        start, length = now + booking.wait, math.fsum(lengths[: booking.calls]) + booking.spare
        if booking.calls:
            self._run = Run(
                start, length, now, booking.receipt, booking.calls, self._lateness, self._misses
            )
        self._next, self._ordered = start + length, None
        if not self._news:  # Another worker may have reset the limit.
            self._paused_until = min(self._paused_until, start)
        # By chance, or the worker that is nearest to the server would win every slot.
        self._ask_at = min(self._next - within * (1 - REAL.draw() / 2), now + _ASK_EVERY)
