"""A call that cannot start at once: when it looks again, and when it starts or is refused."""

from collections.abc import Mapping, Sequence

from anyretry._admission.call import Call
from anyretry._admission.contract import ASK_THE_STORE, NO_DELAY, Contract, is_timed
from anyretry._admission.locks import JointLock
from anyretry._admission.patience import SOON, Patience
from anyretry._admission.timing import Timing
from anyretry._admission.turns import Turn
from anyretry._admission.waits import Wait, Waits
from anyretry._errors import CircuitOpen, Rejected
from anyretry._waiting.clock import DEFAULT, REAL

_LOOK_UP = 0.5  # How often those who could be at the front check that it is still alive.
_LOOK_AGAIN = 5.0  # The front's own check, in case an interrupt has swallowed a wake-up.
_LONGEST_FETCH = 1.0


def start(call: Call, now: float) -> None:
    """Take all of a call's gates. This needs their lock."""
    call.started = now
    call.held = gates = call.gates
    for gate in gates:
        gate.take(call, now)


class Waiter:
    """Nothing is booked for it: each time it wakes it asks every gate, and takes all or none."""

    __slots__ = ("_call", "_culprit", "_joint", "_patience", "_turn")

    def __init__(
        self, call: Call, common: tuple[Contract, ...], joint: JointLock, timings: Sequence[Timing]
    ) -> None:
        self._call, self._joint = call, joint
        self._turn, self._patience = Turn(call, common), Patience(call, timings)
        self._culprit: Contract | None = None  # The gate that last blocked or refused it.

    def wait(self) -> Waits[None]:
        """Wait until the call has been admitted, or raise `Rejected`."""
        call, patience = self._call, self._patience
        call.cleanups += (self._leave,)
        try:
            while (step := self._joint.run(self._look)) is not None:
                before = REAL.now()
                if isinstance(step, Contract):
                    yield from step._fetch(call)
                    patience.waited += REAL.now() - before
                    continue
                yield step
                # A sleep that ran its course counts in full, even if its clock was a test's.
                least = 0.0 if step.unless[0].state else step.seconds
                patience.waited += max(REAL.now() - before, least)
                call.waited = patience.waited
        except Rejected as error:
            self._leave()
            if not call.is_copy:
                call.target.emit("rejected", self._culprit_name(), call.args, call.kwargs, error)
            raise
        call.run_deferred()
        if call.waited:
            call.target.emit(
                "waited", self._culprit_name(), call.args, call.kwargs, delay=call.waited
            )

    def _culprit_name(self) -> str | None:
        return None if self._culprit is None else self._culprit.name

    def _leave(self) -> None:
        if self._turn.lane is not None:
            self._joint.run(self._turn.leave)

    def _look(self) -> Wait | Contract | None:
        """Start the call and give None, or else give a sleep, or a gate to fetch for."""
        call, turn, now = self._call, self._turn, DEFAULT.now()
        turn.is_awake = True
        delays = self._ask(now)
        if call.waited and self._culprit and self._time_left(delays[self._culprit]) < -NO_DELAY:
            raise self._refusal(self._culprit, delays)

        if turn.lane is None or turn.is_head():
            if (blocker := turn.blocker(delays)) is None:
                self._start(now)
                return None
            if call.is_copy and delays[blocker] != ASK_THE_STORE:
                raise self._refusal(blocker, delays)
            turn.stand_at(blocker)
        line = turn.line()
        gate = self._culprit = (turn.gate or call.gates[0]) if line is None else line.gate
        is_front = line is not None and line.front() is turn
        seconds = self._patience_at(gate, delays, is_front)

        if line is not None and is_front and delays[gate] == ASK_THE_STORE:
            line.ran_out()
            turn.expected = REAL.now() + _LONGEST_FETCH
            return gate
        if line is not None and is_front:
            line.shut()
            if is_timed(delays[gate]):
                return Wait(delays[gate], turn.sleep(delays[gate], on_timer=True), gate._clock)
            seconds = min(seconds, turn.kept_from(line) or _LOOK_AGAIN)
        elif turn.leads():
            seconds = min(seconds, _LOOK_UP)
        return Wait(seconds, turn.sleep(seconds))

    def _ask(self, now: float) -> dict[Contract, float]:
        delays: dict[Contract, float] = {}
        refusals: list[tuple[Contract, Rejected]] = []
        for gate in self._call.gates:
            try:
                delays[gate] = gate.delay(self._call, now)
            except Rejected as error:
                place = 0 if isinstance(error, CircuitOpen) else len(refusals)
                refusals.insert(place, (gate, error))
        if refusals:
            self._culprit = refusals[0][0]
            try:
                raise refusals[0][1]
            finally:
                refusals.clear()  # Their tracebacks lead back here.
        return delays

    def _start(self, now: float) -> None:
        line = self._turn.line()
        start(self._call, now)
        self._turn.leave()
        if line is not None and (front := line.front()) is not None:
            try:
                if line.gate.delay(front.call, now) <= NO_DELAY:
                    line.stayed_open()
            except Rejected:
                pass

    def _time_left(self, delay: float) -> float:
        # Until the store has answered, it may not have to wait at all, so nothing is shed.
        return self._patience.to_deadline() if delay == ASK_THE_STORE else self._patience.to_spare()

    def _patience_at(
        self, gate: Contract, delays: Mapping[Contract, float], is_front: bool
    ) -> float:
        """Give the seconds until it must think again about giving up, or give up now."""
        foreseen = self._turn.foresee(delays)
        firm = self._turn.foresee(delays, firm=True) if foreseen else foreseen
        if slow := self._patience.outlasted_by(firm):
            raise self._refusal(slow, delays)
        delay = delays[gate]
        if delay == ASK_THE_STORE:
            seconds = self._time_left(delay)
            if any(it.max_wait is not None for it in delays):
                # The answer wakes only the front, but it may start this call's `max_wait` too.
                seconds = min(seconds, max(self._patience.waited, SOON))
        else:
            longest = max(foreseen.values(), default=0.0)
            seconds = self._patience.at(gate, delay, longest)
        if seconds <= NO_DELAY and not (is_front and is_timed(delay)):
            raise self._refusal(gate, delays)
        return seconds

    def _refusal(self, gate: Contract, delays: Mapping[Contract, float]) -> Rejected:
        self._culprit = gate
        return gate.refusal(self._call, self._turn.foresee(delays).get(gate))
