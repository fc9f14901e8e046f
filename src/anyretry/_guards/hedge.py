from functools import partial
from typing import Any

from typing_extensions import override

from anyretry._admission.call import Call, Target
from anyretry._admission.guard import Form, Guard
from anyretry._admission.outcome import is_judged_result
from anyretry._admission.plan import Plan
from anyretry._admission.stateful import Setting
from anyretry._errors import Rejected
from anyretry._safety.own import KnowsItsHazards
from anyretry._safety.responses import aclose_response
from anyretry._safety.spent import any_argument, is_one_shot
from anyretry._scopes.scope import cancel_latches, seconds_left
from anyretry._values import checks
from anyretry._values.callables import Args, Function, Kwargs
from anyretry._values.checks import Duration
from anyretry._waiting.clock import DEFAULT
from anyretry._waiting.latch import Latch, any_set
from anyretry._waiting.runtimes import racers
from anyretry._waiting.sleeping import FOREVER, asleep


class Hedge(Guard):
    """Starts another copy of a slow async call, and keeps whichever succeeds first.

    Only for calls that are safe to run twice at once.

    :param after: Seconds, from the call's admission, to wait before each further copy.
    :param extra: The most copies to add.
    :param name: Its label in events.
    """

    kind = "hedge"
    after = Setting[float](checks.seconds)
    extra = Setting[int](checks.count)

    def __init__(self, after: Duration, extra: int = 1, *, name: str | None = None) -> None:
        super().__init__(after=after, extra=extra, name=name)

    @override
    def _join(self, plan: Plan) -> None:
        if plan.racer is not None:
            raise ValueError("a call can have only one Hedge; for more copies, raise its extra")
        plan.racer = self._hedged

    @override
    def _obstacle(self, form: Form) -> str:
        return "Hedge"

    def _hedged(self, plan: Plan, attempt: Function, target: Target) -> Function:
        if not target.is_async:
            raise TypeError(
                f"Hedge could not cancel the losing copies of {target.name}, which is sync; "
                "make it an `async def`, or use `await policy.acall(...)`"
            )

        async def hedged(*args: Any, **kwargs: Any) -> Any:
            race, admitted = _Race(plan, attempt), Latch()
            try:
                async with racers() as start:
                    first = Call(target, args, kwargs)
                    first.defer(admitted.set)
                    start(race.entrant(first))
                    for _ in range(self.extra):
                        await asleep(self.after, (race.over,))
                        if not race.over.state:
                            await _until(admitted, race.over)
                            await asleep(_unexpired(first, self.after), (race.over,))
                        if race.over.state or not _may_add_copy(target, args, kwargs):
                            break
                        copy = Call(target, args, kwargs)
                        copy.is_copy = True
                        copy.defer(partial(target.emit, "hedge", self.name, args, kwargs))
                        start(race.entrant(copy))
                    await _until(race.over)
                return race.winner()
            finally:
                await race.drop_the_rest()

        return hedged


async def _until(*latches: Latch) -> None:
    while not any_set(latches):
        await asleep(FOREVER, latches)


def _unexpired(first: Call, after: float) -> float:
    """Give what is left of `after`, counted from a call's admission and not from its arrival."""
    if not (first.held and first.waited):
        return 0.0
    return min(max(first.started + after - DEFAULT.now(), 0.0), after)


def _may_add_copy(target: Target, args: Args, kwargs: Kwargs) -> bool:
    policy = target.policy
    if any_set(cancel_latches()) or seconds_left() <= 0:
        return False
    trusted = policy is not None and policy.allow_spent_arguments
    if issubclass(type(target.fn), KnowsItsHazards):
        if not target.fn.may_overlap():
            return False
    elif not trusted and any_argument(target.fn, args, kwargs, is_one_shot):
        return False
    return policy is None or policy.budget is None or policy.budget._withdraw()


class _Race:
    def __init__(self, plan: Plan, attempt: Function) -> None:
        self.over = Latch()
        self._plan, self._attempt = plan, attempt
        self._running: set[Call] = set()
        self._wanted: list[Any] = []
        self._failed: list[tuple[bool, Any]] = []  # Whether each raised, and its error or result.

    def entrant(self, call: Call) -> Function:
        self._running.add(call)
        return partial(self._run, call)

    async def _run(self, call: Call) -> None:
        gated = self._plan.gated(self._attempt, call.target, lambda *_: call)
        try:
            result = await gated(*call.args, **call.kwargs)
        except BaseException as error:
            has_gates = self._plan.gates or self._plan.choosers
            was_admitted = hasattr(call, "started") or not has_gates
            if call.is_copy and not was_admitted and isinstance(error, Rejected):
                if (policy := call.target.policy) is not None and policy.budget is not None:
                    policy.budget._refund()
            else:
                self._failed.append((True, error))
            if not isinstance(error, Exception):
                raise
        else:
            # A response with an error status counts as the raised error would.
            if call.outcome == "ok":
                self._wanted.append(result)
            else:
                self._failed.append((False, result))
        finally:
            self._running.discard(call)
            if self._wanted or not self._running:
                for loser in self._running:
                    loser.has_lost = True
                self.over.set()

    def winner(self) -> Any:
        if self._wanted:
            return self._wanted.pop(0)
        # A copy that a guard further in turned away says less than one that ran.
        self._failed.sort(key=lambda failure: isinstance(failure[1], Rejected))
        if self._failed[0][0]:
            raise self._failed.pop(0)[1]
        return self._failed.pop(0)[1]

    async def drop_the_rest(self) -> None:
        dropped = self._wanted + [outcome for _, outcome in self._failed]
        self._wanted, self._failed = [], []  # The errors' tracebacks lead back to the race.
        while dropped:
            outcome = dropped.pop()
            await aclose_response(outcome.result if is_judged_result(outcome) else outcome)
