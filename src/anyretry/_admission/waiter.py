"""A call that cannot start at once: how long it sleeps, and when it is refused."""

import math
from collections.abc import Sequence

from anyretry._admission.call import Call
from anyretry._admission.contract import ASK_THE_STORE, NO_DELAY, Contract, is_known
from anyretry._admission.locks import JointLock
from anyretry._admission.queues import Lane, Line
from anyretry._admission.timing import Timing
from anyretry._admission.turns import Turn
from anyretry._admission.waits import Wait, Waits
from anyretry._errors import CircuitOpen, Rejected
from anyretry._scopes.scope import seconds_left
from anyretry._waiting.clock import DEFAULT, REAL
from anyretry._waiting.latch import Latch

_LOOK_UP = 0.5  # How often those next to the front check that it is still alive.
_LOOK_AGAIN = 5.0  # The front's own check, in case an interrupt has swallowed a wake-up.
_SOON = 0.05
_LONGEST_FETCH = 1.0
_LEAST_MARGIN = 0.1  # Of the usual time.
_MOST_MARGIN = 0.75  # Of the time that the call had to spare, or one slow call would shed them all.


def start(call: Call, now: float) -> None:
    """Take all of a call's gates. This needs their lock."""
    call.started = now
    call.held = gates = call.gates
    for gate in gates:
        gate.take(call, now)


class Waiter:
    """Nothing is booked for it: each time it wakes it asks every gate, and takes all or none."""

    __slots__ = (
        *("_blocked", "_call", "_due", "_head_since", "_longest", "_need", "_timing", "_turn"),
        *("_waited", "culprit"),
    )

    def __init__(self, call: Call, common: tuple[Contract, ...], timing: Timing | None) -> None:
        self._call, self._turn, self._timing = call, Turn(call, common), timing
        self.culprit: Contract | None = None  # The gate that last blocked or refused it.
        # The times below count from its arrival.
        self._waited = 0.0
        self._longest = seconds_left()
        self._need = 0.0  # What must be left of its deadline for it to be worth starting.
        self._due: float | None = None  # When the waits that can be foreseen will be over.
        self._head_since: float | None = None
        self._blocked: tuple[tuple[Contract, float], ...] = ()  # When each `max_wait` began.

    @property
    def culprit_name(self) -> str | None:
        return None if self.culprit is None else self.culprit.name

    def wait(self, joint: JointLock) -> Waits[None]:
        """Wait until the call has been admitted, or raise `Rejected`."""
        call, turn = self._call, self._turn
        try:
            while (step := joint.run(self._look)) is not None:
                before = REAL.now()
                if isinstance(step, Contract):
                    yield from step._fetch(call)
                    self._waited += REAL.now() - before
                    continue
                yield step
                # A sleep that ran its course counts in full, even if its clock was a test's.
                is_whole = not step.unless[0].state
                self._waited += max(REAL.now() - before, step.seconds * is_whole)
                call.waited = self._waited
        finally:
            if turn.lane is not None:
                joint.run(turn.leave)

    def leave(self, joint: JointLock) -> None:
        if self._turn.lane is not None:
            joint.run(self._turn.leave)

    def _look(self) -> Wait | Contract | None:
        """Start the call and give None, or else give a sleep, or a gate to fetch for."""
        call, turn, now = self._call, self._turn, DEFAULT.now()
        turn.is_awake = True
        delays = self._ask(now)
        left = self._time_to_spare()
        if call.waited and left < -NO_DELAY and self.culprit is not None:
            raise self._refusal(self.culprit, delays)

        lane = turn.lane
        if lane is None or lane.front() is turn:
            gate = turn.blocker(delays)
            if gate is None:
                self._start(now)
                return None
            if call.is_copy and delays[call.gates.index(gate)] != ASK_THE_STORE:
                raise self._refusal(gate, delays)
            lane = lane or turn.join()
            if lane.front() is turn:
                turn.stand_at(gate, lane)
        line = lane.line()
        gate = self.culprit = turn.gate or call.gates[0] if line is None else line.gate
        delay = delays[call.gates.index(gate)]
        if delay == ASK_THE_STORE and line is not None and line.front() is turn:
            if self._waited and min(seconds_left(), self._longest - self._waited) <= 0:
                raise self._refusal(gate, delays)
            turn.expected = REAL.now() + _LONGEST_FETCH
            return gate
        return self._sleep(gate, delay, line, self._patience(gate, delays, lane))

    def _ask(self, now: float) -> list[float]:
        delays: list[float] = []
        refusals: list[tuple[Contract, Rejected]] = []
        for gate in self._call.gates:
            try:
                delays.append(gate.delay(self._call, now))
            except Rejected as error:
                refusals.insert(
                    0 if isinstance(error, CircuitOpen) else len(refusals), (gate, error)
                )
        if refusals:
            self.culprit = refusals[0][0]
            try:
                raise refusals[0][1]
            finally:
                refusals.clear()  # Their tracebacks lead back here.
        return delays

    def _start(self, now: float) -> None:
        turn = self._turn
        line = turn.lane.line() if turn.lane else None
        start(self._call, now)
        turn.leave()
        if line is not None and (front := line.front()) is not None:
            try:
                is_open = line.gate.delay(front.call, now) <= NO_DELAY
            except Rejected:
                is_open = False
            if is_open:
                line.stayed_open()

    def _time_to_spare(self) -> float:
        """Give the longest that it could still wait, and then finish before its deadline."""
        if self._longest == math.inf:
            return math.inf
        timing = self._timing
        if self._due is not None and timing is not None and timing.samples:
            spare = max(self._longest - timing.mean, 0.0)
            self._need = timing.mean + min(timing.margin(_LEAST_MARGIN), _MOST_MARGIN * spare)
        return min(seconds_left(), self._longest - self._waited) - self._need

    def _patience(self, blocker: Contract, delays: Sequence[float], lane: Lane) -> float:
        """Give the seconds until it must think about giving up, or give up now."""
        call, turn, waited = self._call, self._turn, self._waited
        gates: tuple[Contract, ...] = call.gates
        delay = delays[gates.index(blocker)]
        is_new = self._due is None
        if delay == ASK_THE_STORE and is_new:  # It may not have to wait at all, so shed nothing.
            if (left := self._time_to_spare()) <= 0:
                raise self._refusal(blocker, delays)
            return left
        if is_new:
            self._due = math.inf
        left = self._time_to_spare()

        foreseen = 0.0
        for index, gate in enumerate(gates):
            if is_known(delays[index]) and (wait := delays[index] + turn.ahead(index)) > NO_DELAY:
                if wait > min(left, self._allowance(gate)) + NO_DELAY:
                    self.culprit = gate
                    raise gate.refusal(call, wait)
                foreseen = max(foreseen, wait)
        if left <= 0 and not foreseen:
            raise self._refusal(blocker, delays)

        # A full gate does not block a call that has a longer wait before it anyway.
        is_timed = is_known(delay) and delay > NO_DELAY
        due = waited + foreseen
        due = self._due = due if is_timed or self._due is None else min(self._due, due)
        is_blocked = is_timed or (delay == math.inf and waited >= due - NO_DELAY)
        if is_blocked and blocker not in dict(self._blocked):
            self._blocked += ((blocker, waited),)
        is_head = lane.front() is turn
        if is_head and self._head_since is None:
            self._head_since = waited

        if is_blocked and blocker.max_wait is not None:
            allowance = self._allowance(blocker)
            if is_head and not is_new and self._head_since is not None:
                # A refused call takes no slot. Without this, a moment's jam would refuse the whole
                # of a long queue, and not just those whose slots fell in it.
                spacing = max(gate.spacing(call) for gate in gates)
                allowance = max(allowance, self._head_since + spacing - waited)
            if allowance <= NO_DELAY and not (is_timed and is_head):
                raise self._refusal(blocker, delays)
            left = min(left, allowance)
        if any(
            gate.max_wait is not None and (gate is not blocker or not is_blocked) for gate in gates
        ):
            left = min(left, max(due - waited if due > waited else waited / 2, _SOON))
        return max(left, NO_DELAY)

    def _allowance(self, gate: Contract) -> float:
        """Give what is left of a gate's `max_wait`."""
        if gate.max_wait is None:
            return math.inf
        return gate.max_wait - (self._waited - dict(self._blocked).get(gate, self._waited))

    def _sleep(self, gate: Contract, delay: float, line: Line | None, patience: float) -> Wait:
        turn = self._turn
        is_front = line is not None and line.front() is turn
        turn.is_timed = is_front and is_known(delay) and delay > NO_DELAY
        if line is not None and is_front:
            line.shut()
            kept = turn.kept_from(line)
            seconds = delay if turn.is_timed else min(patience, kept if kept > 0 else _LOOK_AGAIN)
        elif turn.lane and turn.lane.front() is turn and _leads(turn, turn.lane):
            seconds = min(patience, _LOOK_UP)
        else:
            seconds = patience
        turn.latch = latch = Latch()
        turn.expected = REAL.now() + seconds
        turn.is_awake = False
        return Wait(seconds, (latch,), gate._clock if turn.is_timed else REAL)

    def _refusal(self, gate: Contract, delays: Sequence[float]) -> Rejected:
        self.culprit = gate
        index = self._call.gates.index(gate)
        wait = delays[index] + self._turn.ahead(index) if is_known(delays[index]) else 0.0
        return gate.refusal(self._call, wait if wait > NO_DELAY else None)


def _leads(turn: Turn, lane: Lane) -> bool:
    """Tell whether the head of a lane is also the first of whatever stands in a line."""
    return lane.queue is None or isinstance(lane.queue, Line) or lane.queue.front() is turn
