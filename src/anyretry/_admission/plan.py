"""A list of guards, made to act as one: first admit a call, then time it."""

from collections.abc import Callable, Coroutine, Sequence
from types import CoroutineType
from typing import Any, Protocol, TypeAlias

from anyretry._admission.call import Call, Target
from anyretry._admission.contract import Contract
from anyretry._admission.faults import faulty
from anyretry._admission.gates import Chooser, Gates
from anyretry._admission.locks import JointLock
from anyretry._admission.waits import await_through, wait_through
from anyretry._errors import unawaited
from anyretry._scopes.scope import injections
from anyretry._values.callables import Args, Function, Kwargs

NewCall: TypeAlias = Callable[[Target, Args, Kwargs], Call]


class Part(Protocol):
    """A guard, as a plan sees it."""

    _joint: JointLock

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
        self.choosers: list[Chooser] = []
        self.timers: list[Timer] = []
        self.racer: Callable[[Plan, Function, Target], Function] | None = None
        for guard in guards:
            guard._join(self)
        # The shortest goes innermost, or it would look to the others like the caller's deadline.
        self.timers.sort(key=lambda timer: timer.seconds)
        joint = guards[0]._joint
        for part in *guards, *self.gates:
            joint.join(part._joint)
        self.admission = Gates(self.gates, self.choosers, joint, checks_results)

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
        gates = self.admission
        timed = self._timed(bare, target) if self.timers else bare

        def sync_gated(*args: Any, **kwargs: Any) -> Any:
            call = new_call(target, args, kwargs)
            try:
                if not gates.admit(call):
                    wait_through(gates.queue(call))
                attempt = self._faulty(bare, target) if injections else timed
                try:
                    result = attempt(*args, **kwargs) if kwargs else attempt(*args)
                    if type(result) is CoroutineType:
                        raise _hidden_coroutine(result, target)
                except BaseException as error:
                    gates.raised(call, error)
                    raise
                return gates.returned(call, result)
            finally:
                if call.held or call.cleanups:
                    gates.close(call)

        async def async_gated(*args: Any, **kwargs: Any) -> Any:
            call = new_call(target, args, kwargs)
            try:
                if not gates.admit(call):
                    await await_through(gates.queue(call))
                attempt = self._faulty(bare, target) if injections else timed
                try:
                    result = await (attempt(*args, **kwargs) if kwargs else attempt(*args))
                except BaseException as error:
                    gates.raised(call, error)
                    raise
                return gates.returned(call, result)
            finally:
                if call.held or call.cleanups:
                    gates.close(call)

        return async_gated if self.is_async else sync_gated


def _hidden_coroutine(coroutine: Coroutine[Any, Any, Any], target: Target) -> TypeError:
    return unawaited(
        coroutine,
        f"{target.name} returned a coroutine, but a guard must know beforehand that a call is "
        "async; make it an `async def`, or use `await policy.acall(...)`",
    )
