"""How long a waiting call may go on waiting, by its deadline and by each gate's `max_wait`."""

import math
from collections.abc import Mapping, Sequence

from anyretry._admission.call import Call
from anyretry._admission.contract import NO_DELAY, Contract, is_timed
from anyretry._admission.timing import Timing
from anyretry._scopes.scope import seconds_left

_LEAST_MARGIN = 0.1  # Of the usual time.
_MOST_MARGIN = 0.75  # Of the time that the call had to spare, or one slow call would shed them all.
SOON = 0.05  # The shortest gap between a waiter's own checks of `max_wait`.


class Patience:
    """Its times count from the call's arrival."""

    __slots__ = ("_blocked", "_call", "_due", "_longest", "_timings", "waited")

    def __init__(self, call: Call, timings: Sequence[Timing]) -> None:
        self._call, self._timings = call, timings
        self.waited = 0.0
        self._longest = seconds_left()
        self._due = math.inf  # When the waits that can be foreseen will be over.
        self._blocked: tuple[tuple[Contract, float], ...] = ()  # When each `max_wait` began.

    def to_deadline(self) -> float:
        if self._longest == math.inf:
            return math.inf
        # The second is for a deadline on a test's clock, which a real wait does not move.
        return min(seconds_left(), self._longest - self.waited)

    def to_spare(self) -> float:
        """Give the longest that it can wait and still finish in time, judging by recent calls."""
        left = self.to_deadline()
        if (timing := next((each for each in self._timings if each.samples), None)) is None:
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

    def at(self, gate: Contract, delay: float, foreseen: float) -> float:
        """Give the seconds for which it may go on waiting at a gate. At 0 it must give up."""
        waited, gates = self.waited, self._call.gates
        # A full gate does not yet block a call whose slot at a rate limit has still to come. When
        # those ahead are refused, that slot comes nearer, but never nearer than one slot away. So a
        # moment's jam refuses the calls whose slots fall in it, and not the whole queue.
        if is_timed(delay) or self._due == math.inf:
            self._due = waited + foreseen
        else:
            slot = max(each.spacing(self._call) for each in gates)
            self._due = min(self._due, waited + foreseen + slot)
        to_slot = self._due - waited
        is_blocked = is_timed(delay) or (delay == math.inf and to_slot <= NO_DELAY)

        seconds = self.to_spare()
        if is_blocked:
            if gate not in dict(self._blocked):
                self._blocked += ((gate, waited),)
            seconds = min(seconds, self.allowance(gate))
        if any(it.max_wait is not None and not (is_blocked and it is gate) for it in gates):
            # That gate may come to block it, and nobody wakes a waiter in mid-lane to say so.
            seconds = min(seconds, to_slot if to_slot > NO_DELAY else max(waited / 2, SOON))
        return seconds
