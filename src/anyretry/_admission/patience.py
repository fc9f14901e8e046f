"""How long a waiting call may go on waiting, by its deadline and by each gate's `max_wait`."""

import math
from collections.abc import Mapping

from anyretry._admission.call import Call
from anyretry._admission.contract import NO_DELAY, Contract, is_timed
from anyretry._admission.timing import Timing
from anyretry._scopes.scope import seconds_left

_LEAST_MARGIN = 0.1  # Of the usual time.
_MOST_MARGIN = 0.75  # Of the time that the call had to spare, or one slow call would shed them all.
_SOON = 0.05


class Patience:
    """Its times count from the call's arrival."""

    __slots__ = ("_blocked", "_call", "_due", "_head_since", "_longest", "_timing", "waited")

    def __init__(self, call: Call, timing: Timing | None) -> None:
        self._call, self._timing = call, timing
        self.waited = 0.0
        self._longest = seconds_left()
        self._due = math.inf  # When the waits that can be foreseen will be over.
        self._head_since: float | None = None
        self._blocked: tuple[tuple[Contract, float], ...] = ()  # When each `max_wait` began.

    def to_deadline(self) -> float:
        if self._longest == math.inf:
            return math.inf
        # The second is for a deadline on a test's clock, which a real wait does not move.
        return min(seconds_left(), self._longest - self.waited)

    def to_spare(self) -> float:
        """Give the longest that it can wait and still finish in time, judging by recent calls."""
        left, timing = self.to_deadline(), self._timing
        if timing is None or not timing.samples:
            return left
        spare = max(self._longest - timing.mean, 0.0)
        return left - timing.mean - min(timing.margin(_LEAST_MARGIN), _MOST_MARGIN * spare)

    def allowance(self, gate: Contract) -> float:
        """Give what is left of a gate's `max_wait`."""
        if gate.max_wait is None:
            return math.inf
        return gate.max_wait - (self.waited - dict(self._blocked).get(gate, self.waited))

    def outlasted_by(self, foreseen: Mapping[Contract, float]) -> Contract | None:
        """Find a gate at which the wait is already known to be too long."""
        spare = self.to_spare()
        for gate, seconds in foreseen.items():
            if seconds > min(spare, self.allowance(gate)) + NO_DELAY:
                return gate
        return None

    def at(self, gate: Contract, delay: float, foreseen: float, is_head: bool) -> float:
        """Give the seconds for which it may go on waiting at a gate. At 0 it must give up."""
        waited = self.waited
        if is_head and self._head_since is None:
            self._head_since = waited
        # A full gate does not yet block a call that has a longer wait before it anyway.
        self._due = waited + foreseen if is_timed(delay) else min(self._due, waited + foreseen)
        is_blocked = is_timed(delay) or (delay == math.inf and waited >= self._due - NO_DELAY)
        if is_blocked and gate not in dict(self._blocked):
            self._blocked += ((gate, waited),)

        seconds = self.to_spare()
        if is_blocked:
            seconds = min(seconds, max(self.allowance(gate), self._grace()))
        if any(
            it.max_wait is not None and not (is_blocked and it is gate) for it in self._call.gates
        ):
            # That gate may come to block it, and nobody wakes a waiter in mid-lane to say so.
            seconds = min(seconds, max(self._due - waited if foreseen else waited / 2, _SOON))
        return seconds

    def _grace(self) -> float:
        """Give one slot's time to a call that has queued to reach the head of its lane.

        A refused call takes no slot. So without this, a moment's jam at a bulkhead would refuse the
        whole of a rate limit's queue, and not just those whose slots fell in it.
        """
        call = self._call
        if self._head_since is None or not call.waited:
            return 0.0
        slot: float = max(gate.spacing(call) for gate in call.gates)
        return self._head_since + slot - self.waited
