"""One call's way through its gates: take them all, and later give them all back."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, TypeAlias

from anyretry._admission.abandoned import still_running, when_set
from anyretry._admission.call import Call
from anyretry._admission.contract import NO_DELAY, Contract
from anyretry._admission.locks import JointLock
from anyretry._admission.outcome import judge_error, judge_result, ordinary
from anyretry._admission.timing import Timing, timing_in
from anyretry._admission.waiter import Waiter, start
from anyretry._admission.waits import Waits
from anyretry._errors import Rejected, mark_final
from anyretry._scopes.scope import cancel_latches, current_level, seconds_left
from anyretry._scopes.token import raise_if_set
from anyretry._waiting.clock import DEFAULT

Chooser: TypeAlias = Callable[[Call], tuple[Contract, ...]]  # Gives the gates of a call's own key.


class Gates:
    """The two places that every call passes take the lock by hand, as `with` costs twice as much.

    They take it inside `try`, so that no signal can land between the two and leave it held.
    """

    def __init__(
        self,
        common: tuple[Contract, ...],
        choosers: Sequence[Chooser],
        joint: JointLock,
        checks_results: bool,
    ) -> None:
        self.common, self._choosers, self._checks_results = common, choosers, checks_results
        self._joint = joint
        # Kept from when a call first queues under a deadline, by a gate, which outlives any plan.
        self._timings = common[0]._timings if common else {}
        self._refresh()

    def _refresh(self) -> None:
        joint = self._joint.current()
        edition = joint.edition
        if joint.successor is not None:  # It has been handed over just now.
            edition = -1
        self._prepares = bool(self._choosers) or any(
            gate._sees_every_call() for gate in self.common
        )
        self._minds_success = any(gate._minds_success() for gate in self.common)
        self._joint, self._edition = joint, edition

    def admit(self, call: Call) -> bool:
        """Start a call if nobody is waiting and every gate is open. If not, it must `queue`."""
        if (cancels := current_level().cancels) and any(cancels):
            raise_if_set(cancel_latches())
        call.gates = gates = self._prepare(call) if self._prepares else self.common
        if gates:
            joint = self._joint
            try:
                joint.lock.acquire()
                if joint.edition != self._edition:
                    return False
                now = DEFAULT.now()
                for gate in gates:
                    if gate._line is not None or gate.delay(call, now) > NO_DELAY:
                        return False
                start(call, now)
            except Rejected:
                if call.held:
                    raise
                return False
            finally:
                try:  # noqa: SIM105
                    joint.lock.release()
                except RuntimeError:  # A signal ended the wait for it.
                    pass
        if call.deferred:
            call.run_deferred()
        return True

    def _prepare(self, call: Call) -> tuple[Contract, ...]:
        gates = self.common
        for choose in self._choosers:
            gates += choose(call)
        if self._choosers and len(gates) > 1:
            gates = tuple(dict.fromkeys(gates))  # A key's gate may be listed here as well.
        for gate in gates:
            if gate._sees_every_call():
                call.is_watched = True
                gate.prepare(call)
        return gates

    def queue(self, call: Call) -> Waits[None]:
        if self._joint.edition != self._edition:
            has_prepared = self._prepares
            self._refresh()
            if self._prepares and not has_prepared:
                call.gates = self._prepare(call)
        timings = self._timings_of(call, create=seconds_left() < math.inf)
        return Waiter(call, self.common, self._joint, timings).wait()

    def returned(self, call: Call, result: Any) -> Any:
        """End a call that returned. If the policy would retry the result, give the call."""
        try:
            if self._checks_results or type(result) not in ordinary:
                judge_result(call, result)
                if call.outcome != "ok":
                    self._judge(call, call.held)
                    return call if call.is_unwanted else result
            call.outcome, call.result = "ok", result
            if self._prepares and call.is_watched:
                self._judge(call, call.held)
            elif self._prepares or self._minds_success or self._timings:
                self._release(call, call.held)
            else:
                call.held = ()
            return result
        except Exception as bug:  # In a user's predicate or gate. The work must not be done again.
            mark_final(bug)
            raise

    def raised(self, call: Call, error: BaseException) -> None:
        try:
            gates = call.held
            if done := still_running(error):
                call.notes[still_running] = done
                gates = tuple([gate for gate in gates if not gate.holds_place])
            judge_error(call, error)
            self._judge(call, gates)
        except Exception as bug:
            mark_final(bug)
            raise
        finally:
            call.error = None  # Its traceback leads back to the call.

    def progressed(self, call: Call) -> None:
        """Hear that a stream has made its first item."""
        call.outcome, call.answered = "ok", DEFAULT.now()
        if call.held:
            self._measure(call, call.answered)
        gates = tuple([gate for gate in call.held if not gate.holds_place])
        for gate in gates:
            gate.judge(call)
        self._release(call, gates)
        call.outcome = "nothing"

    def _judge(self, call: Call, to_release: tuple[Contract, ...]) -> None:
        for gate in call.held:
            gate.judge(call)
        self._release(call, to_release)

    def _release(self, call: Call, gates: tuple[Contract, ...]) -> None:
        joint = self._joint
        try:
            joint.lock.acquire()
            if joint.successor is None:
                now = DEFAULT.now()
                for gate in gates:
                    gate.release(call, now)
                    if gate._line is not None:
                        gate._line.released()
                call.held = () if gates is call.held else _without(call.held, gates)
            else:
                now = None
        finally:
            try:  # noqa: SIM105
                joint.lock.release()
            except RuntimeError:
                pass
        if now is None:
            self._refresh()
            return self._release(call, gates)
        if gates and (self._timings or call.gates[-1]._timings) and call.answered is None:
            self._measure(call, now)
        if call.deferred:
            call.run_deferred()

    def _timings_of(self, call: Call, *, create: bool = False) -> list[Timing]:
        """Give the timings of a call's callable: under its own key, and then under any."""
        holders = call.gates[len(self.common) :][:1] + self.common[:1]
        create = create or bool(self._timings)
        found = (timing_in(gate._timings, call.target.fn, create) for gate in holders)
        return [timing for timing in found if timing is not None]

    def _measure(self, call: Call, now: float) -> None:
        seconds = now - call.started
        for timing in self._timings_of(call):
            if call.outcome == "ok" or (call.outcome == "cut_off" and seconds > timing.mean):
                timing.add(seconds)

    def close(self, call: Call) -> None:
        """Let go of all that a call still holds, once any thread that it abandoned has ended."""
        if (done := call.notes.pop(still_running, None)) is not None:
            when_set(done, partial(self.close, call))
            return
        try:
            if held := call.held:
                try:
                    self._release(call, held[:1])
                finally:  # A gate that raises must not cost the others their places.
                    call.held = held[1:]
                    if call.held:
                        self.close(call)
        finally:
            for step in call.cleanups:
                step()
            call.cleanups = ()


def _without(gates: tuple[Contract, ...], some: tuple[Contract, ...]) -> tuple[Contract, ...]:
    return tuple([gate for gate in gates if gate not in some])
