"""Whose turn it is: which gate a waiting call stands at, and when it may go."""

import asyncio
import itertools
import math
import threading
from collections.abc import Mapping, Sequence

from anyretry._admission.call import Call
from anyretry._admission.contract import NO_DELAY, Contract, is_timed
from anyretry._admission.queues import Group, Lane, Line
from anyretry._scopes.scope import priority
from anyretry._waiting.clock import REAL
from anyretry._waiting.latch import Latch

_OVERDUE = 0.25  # A front waiter that is this late has a blocked event loop, or a closed one.
# Where to wait, the last for choice. A store is asked last, since what it gives may go stale.
_FREE, _UNASKED, _FULL, _TAKEN, _TIMED = range(5)
_arrivals = itertools.count()


class Turn:
    """One waiting call's place. Every method but `wake` needs the gates' lock."""

    __slots__ = (
        *("_behind", "_common", "_left", "_needs", "_since", "call", "expected", "gate"),
        *("is_awake", "keeps", "lane", "latch", "loop", "on_timer", "rank"),
    )

    def __init__(self, call: Call, common: tuple[Contract, ...]) -> None:
        """`common` are the call's gates that do not depend on its key."""
        self.call, self._common = call, common
        self.loop: object = None
        if call.target.is_async:
            self.loop = asyncio._get_running_loop() or threading.get_ident()
        self.rank = (-priority(), next(_arrivals))
        self.lane: Lane | None = None
        self.gate: Contract | None = None  # Where it has taken its lane, as the head of it.
        self.latch: Latch | None = None
        self.is_awake, self.on_timer = True, False
        self.expected = math.inf  # When it should next look, in real time.
        self.keeps = False
        self._left: tuple[Contract, ...] = ()
        self._since = 0.0
        self._needs: Sequence[float] = ()
        self._behind: Sequence[float] = ()

    def wake(self) -> None:
        if not self.is_awake and self.latch is not None:
            self.expected = REAL.now()
            self.latch.set()
            self.is_awake = True

    def sleep(self, seconds: float, on_timer: bool = False) -> tuple[Latch]:
        """Get ready to sleep, and give the latch that will end it early."""
        self.latch = latch = Latch()
        self.expected = REAL.now() + seconds
        self.is_awake, self.on_timer = False, on_timer
        return (latch,)

    def is_head(self) -> bool:
        return self.lane is not None and self.lane.front() is self

    def leads(self) -> bool:
        """Tell whether it is the first of what stands in a line: its lane, or its group."""
        if self.lane is None or not self.is_head():
            return False
        return not isinstance(self.lane.queue, Group) or self.lane.queue.front() is self

    def line(self) -> Line | None:
        return None if self.lane is None else self.lane.line()

    def _join(self) -> Lane:
        gates: tuple[Contract, ...] = self.call.gates
        key = (self.loop, self.rank[0], gates)
        lane = self.lane = _line_of(gates[-1]).lanes.get(key) or Lane(key, len(gates))
        for gate in gates:
            _line_of(gate).lanes[key] = lane
        self.reckon(lane)
        lane.waiters[self] = None
        return lane

    def reckon(self, lane: Lane) -> None:
        """Add what it needs of each gate to its lane's totals."""
        self._needs = [gate.spacing(self.call) for gate in self.call.gates]
        self._behind = lane.came
        lane.came = [total + need for total, need in zip(lane.came, self._needs, strict=True)]

    def foresee(
        self, delays: Mapping[Contract, float], firm: bool = False
    ) -> dict[Contract, float]:
        """Give the waits to come: each gate's delay, and the needs of those ahead.

        If `firm`, needs that are only estimates are left out.
        """
        waits = {}
        for index, (gate, seconds) in enumerate(delays.items()):
            if self.lane and not self.is_head() and not (firm and gate._estimates()):
                # Some who went stood behind it, so this may be too little, but never too much.
                seconds += max(self._behind[index] - self.lane.went[index], 0.0)
            if is_timed(seconds):
                waits[gate] = seconds
        return waits

    def blocker(self, delays: Mapping[Contract, float]) -> Contract | None:
        """Choose the one gate to wait at. The others stay free for whoever can use them."""
        if self.lane is None and self._has_room_for_all(delays):
            return None
        chosen, highest = None, (_FREE, 0.0)
        for gate, delay in delays.items():
            if is_timed(delay):
                claim = (_TIMED, delay)
            elif (line := gate._line) is not None and self._must_yield(line):
                claim = (_TAKEN, 0.0)
            elif delay == math.inf:
                claim = (_FULL, 0.0)
            elif delay > NO_DELAY:
                # Slots go stale, so a store is asked for them last, and the scarcest first.
                claim = (_UNASKED, gate.spacing(self.call) or math.inf)
            else:
                continue
            if gate is self.gate and claim[0] != _UNASKED:
                return gate
            if claim > highest:
                chosen, highest = gate, claim
        return chosen

    def _has_room_for_all(self, delays: Mapping[Contract, float]) -> bool:
        """Tell whether a newcomer may pass those who are being woken, as it costs them nothing.

        Or busy tasks would rejoin the line as fast as they left it, and it would never empty.
        """
        key = (self.loop, self.rank[0], self.call.gates)
        for index, (gate, delay) in enumerate(delays.items()):
            line = gate._line
            if line is None or len(line.lanes) > 1 or (lane := line.lanes.get(key)) is None:
                return False
            need = lane.came[index] - lane.went[index] + gate.spacing(self.call)
            if delay + need > 0 or (not need and gate.holds_place):
                return False
        return True

    def _must_yield(self, line: Line) -> bool:
        while (member := line.first()) is not None:
            front = member.front()
            if front is not None and front.rank >= self.rank:
                break
            if front is not None:
                if front.loop == self.loop or REAL.now() < front.expected + _OVERDUE:
                    return True
                # Or a sync call inside an event loop would wait for ever behind that loop's tasks.
                front.wake()
            member.move_to(None)
        return self.kept_from(line) > 0

    def kept_from(self, line: Line) -> float:
        """Give the seconds for which somebody better placed keeps its turn in this line."""
        ends = [until for turn, until in line.kept.items() if turn.rank < self.rank]
        seconds = max(ends) - REAL.now() if ends else 0.0
        return seconds if seconds > NO_DELAY else 0.0

    def stand_at(self, gate: Contract) -> None:
        """Join the lane of those who are alike, and if at its head, take it to this gate."""
        lane = self.lane or self._join()
        if lane.front() is not self:
            return
        if gate is not self.gate:
            now = REAL.now()
            # Two gates that others keep busy may never be free at once. So a call that is sent back
            # to one keeps its turn at each that it leaves, for as long as it had stood there.
            if gate in self._left:
                self.keeps = True
            if self.gate is not None:
                self._left += () if self.gate in self._left else (self.gate,)
                if self.keeps:
                    _line_of(self.gate).kept[self] = now + (now - self._since)
            self.gate, self._since = gate, now
        line = _line_of(gate)
        if gate not in self._common:
            if lane.queue is not line:
                lane.move_to(line)
            return
        groups = _line_of(self._common[0]).groups
        group = groups.get(key := (self.loop, self._common))
        if group is None:
            group = groups[key] = Group()
        if lane.queue is not group:
            lane.move_to(group)
        if group.queue is not line and group.front() is self:
            group.move_to(line)

    def leave(self) -> None:
        """Leave the lane. After an interruption, calling this again finishes the job."""
        if (lane := self.lane) is None:
            return
        self.is_awake, self.latch = False, None
        if self in lane.waiters:
            del lane.waiters[self]
            lane.went = [total + need for total, need in zip(lane.went, self._needs, strict=True)]
        head = lane.front()
        if head is None or head.rank > self.rank:
            lane.move_to(lane.queue)
            if head is not None:
                head.wake()
        for gate in self.call.gates:
            if (line := gate._line) is None:
                continue
            if line.kept.pop(self, None) is not None:
                line.wake_front()
            if head is None:
                line.lanes.pop(lane.key, None)
                group = line.groups.get(key := (self.loop, self._common))
                if group is not None and group.first() is None:
                    del line.groups[key]
                if not line.lanes:
                    gate._line = None
        self.lane = None


def _line_of(gate: Contract) -> Line:
    if gate._line is None:
        gate._line = Line(gate)
    return gate._line
