"""A list of guards, made to act as one: first admit a call, then time it."""

import math
from collections.abc import Callable, Coroutine, Sequence
from functools import partial
from types import CoroutineType
from typing import Any, Protocol, TypeAlias

from anyretry._admission.abandoned import still_running, when_set
from anyretry._admission.call import Call, Target
from anyretry._admission.contract import NO_DELAY, Contract
from anyretry._admission.faults import faulty
from anyretry._admission.locks import JointLock
from anyretry._admission.outcome import judge_error, judge_result, ordinary
from anyretry._admission.timing import Timing
from anyretry._admission.waiter import Waiter, start
from anyretry._admission.waits import Waits, await_through, wait_through
from anyretry._errors import Rejected, unawaited
from anyretry._scopes.scope import cancel_latches, current_level, injections, seconds_left
from anyretry._scopes.token import raise_if_set
from anyretry._values.callables import Args, Function, Kwargs, name_of
from anyretry._waiting.clock import DEFAULT

NewCall: TypeAlias = Callable[[Target, Args, Kwargs], Call]

_MOST_TIMINGS = 256


class Part(Protocol):
    """A guard, as a plan sees it."""

    _joint: JointLock
    _timings: dict[str, Timing]

    def _join(self, plan: "Plan") -> None:
        """Add itself to the plan's gates, choosers or timers, or become its racer."""


class Timer(Protocol):
    @property
    def seconds(self) -> float: ...
    def _time(self, attempt: Function, target: Target) -> Function: ...
    def _time_items(self, source: Any, target: Target, args: Args, kwargs: Kwargs) -> Any: ...


class Plan:
    def __init__(self, guards: Sequence[Part], is_async: bool, checks_results: bool) -> None:
        self.is_async = is_async
        self.gates: tuple[Contract, ...] = ()
        self.choosers: list[Callable[[Call], tuple[Contract, ...]]] = []  # Of a call's own gates.
        self.timers: list[Timer] = []
        self.racer: Callable[[Plan, Function, Target], Function] | None = None
        for guard in guards:
            guard._join(self)
        # The shortest goes innermost, or it would look to the others like the caller's deadline.
        self.timers.sort(key=lambda timer: timer.seconds)
        self._checks_results = checks_results
        # For each callable, from when it first queues under a deadline. A guard holds them, since
        # it may outlive many plans.
        self._timings = guards[0]._timings
        self._joint = guards[0]._joint
        for part in *guards, *self.gates:
            self._joint.join(part._joint)
        self._refresh()

    def _refresh(self) -> None:
        joint = self._joint.current()
        edition = joint.edition
        if joint.successor is not None:  # It has been handed over just now.
            edition = -1
        self._prepares = bool(self.choosers) or any(gate._sees_every_call() for gate in self.gates)
        self._judges = self._prepares or self._checks_results
        self._joint, self._edition = joint, edition

    def wrap(self, attempt: Function, target: Target) -> Function:
        if self.racer is not None:
            return self.racer(self, attempt, target)
        return self.gated(attempt, target)

    def _timed(self, attempt: Function, target: Target) -> Function:
        for timer in self.timers:
            attempt = timer._time(attempt, target)
        return attempt

    def _faulty(self, attempt: Function, target: Target) -> Function:
        return self._timed(faulty(attempt, target, self.racer is not None), target)

    def gated(self, bare: Function, target: Target, new_call: NewCall = Call) -> Function:
        """Put the gates and the timers around a function.

        A signal handler may raise between any two steps. Whichever it cuts short, `close` finishes.
        """
        admit, returned = self.admit, self.returned
        timed = self._timed(bare, target) if self.timers else bare

        def sync_gated(*args: Any, **kwargs: Any) -> Any:
            call = new_call(target, args, kwargs)
            try:
                if not admit(call):
                    wait_through(self.queue(call))
                attempt = self._faulty(bare, target) if injections else timed
                try:
                    result = attempt(*args, **kwargs) if kwargs else attempt(*args)
                    if type(result) is CoroutineType:
                        raise _hidden_coroutine(result, target)
                except BaseException as error:
                    self.raised(call, error)
                    raise
                return returned(call, result)
            finally:
                if call.held or call.cleanups:
                    self.close(call)

        async def async_gated(*args: Any, **kwargs: Any) -> Any:
            call = new_call(target, args, kwargs)
            try:
                if not admit(call):
                    await await_through(self.queue(call))
                attempt = self._faulty(bare, target) if injections else timed
                try:
                    result = await (attempt(*args, **kwargs) if kwargs else attempt(*args))
                except BaseException as error:
                    self.raised(call, error)
                    raise
                return returned(call, result)
            finally:
                if call.held or call.cleanups:
                    self.close(call)

        return async_gated if self.is_async else sync_gated

    def admit(self, call: Call) -> bool:
        """Start a call if nobody is waiting and every gate is open. If not, it must `queue`."""
        if (cancels := current_level().cancels) and any(cancels):
            raise_if_set(cancel_latches())
        call.gates = gates = self._prepare(call) if self._prepares else self.gates
        joint = self._joint
        with joint.lock:
            if joint.edition != self._edition:
                return False
            now = DEFAULT.now()
            try:
                for gate in gates:
                    if gate._line is not None or gate.delay(call, now) > NO_DELAY:
                        return False
            except Rejected:
                return False
            start(call, now)
        if call.deferred:
            call.run_deferred()
        return True

    def _prepare(self, call: Call) -> tuple[Contract, ...]:
        gates = self.gates
        for choose in self.choosers:
            gates += choose(call)
        if self.choosers and len(gates) > 1:
            gates = tuple(dict.fromkeys(gates))  # A key's gate may be listed here as well.
        for gate in gates:
            gate.prepare(call)
        return gates

    def queue(self, call: Call) -> Waits[None]:
        if self._joint.edition != self._edition:
            has_prepared = self._prepares
            self._refresh()
            if self._prepares and not has_prepared:
                call.gates = self._prepare(call)
        timing = self._timing(call, create=seconds_left() < math.inf)
        return Waiter(call, self.gates, self._joint, timing).wait()

    def _timing(self, call: Call, *, create: bool = False) -> Timing | None:
        if not create and not self._timings:
            return None
        name = name_of(call.target.fn)
        if create and name not in self._timings:
            if len(self._timings) >= _MOST_TIMINGS:
                self._timings.clear()
            self._timings[name] = Timing()
        return self._timings.get(name)

    def returned(self, call: Call, result: Any) -> Any:
        """End a call that returned. If the policy would retry the result, give the call."""
        if not self._judges and type(result) in ordinary:
            call.outcome, call.result = "ok", result
            self._release(call, call.held)
            return result
        judge_result(call, result)
        self._judge(call, call.held)
        return call if call.is_unwanted else result

    def raised(self, call: Call, error: BaseException) -> None:
        try:
            gates = call.held
            if done := still_running(error):
                call.notes[still_running] = done
                gates = tuple([gate for gate in gates if not gate.holds_place])
            judge_error(call, error)
            self._judge(call, gates)
        finally:
            call.error = None  # Its traceback leads back to the call.

    def progressed(self, call: Call) -> None:
        """Hear that a stream has made its first item."""
        call.outcome, call.answered = "ok", DEFAULT.now()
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
        with joint.lock:
            if joint.successor is None:
                now = DEFAULT.now()
                for gate in gates:
                    gate.release(call, now)
                    if gate._line is not None:
                        gate._line.released()
                held = call.held
                call.held = () if gates is held else tuple([g for g in held if g not in gates])
            else:
                now = None
        if now is None:
            self._refresh()
            return self._release(call, gates)
        if self._timings and call.answered is None:
            self._measure(call, now)
        if call.deferred:
            call.run_deferred()

    def _measure(self, call: Call, now: float) -> None:
        if (timing := self._timing(call)) is not None:
            seconds = now - call.started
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


def _hidden_coroutine(coroutine: Coroutine[Any, Any, Any], target: Target) -> TypeError:
    return unawaited(
        coroutine,
        f"{target.name} returned a coroutine, but a guard must know beforehand that a call is "
        "async; make it an `async def`, or use `await policy.acall(...)`",
    )
