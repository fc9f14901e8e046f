from functools import partial
from typing import Any

from typing_extensions import override

from anyretry._admission.guard import Guard, Target
from anyretry._errors import Rejected
from anyretry._safety.spent import any_argument, is_one_shot
from anyretry._scopes.scope import cancel_latches, seconds_left
from anyretry._scopes.token import raise_if_set
from anyretry._values import checks
from anyretry._values.callables import Args, Function, Kwargs
from anyretry._values.checks import Duration
from anyretry._waiting.latch import Latch, any_set
from anyretry._waiting.runtimes import racers
from anyretry._waiting.sleeping import FOREVER, asleep


class Hedge(Guard):
    """Starts another copy of a slow async call, and keeps whichever returns first.

    Only for calls that are safe to run twice at once.

    :param after: Seconds to wait before each further copy.
    :param extra: The most copies to add.
    :param name: Its label in events.
    """

    def __init__(self, after: Duration, extra: int = 1, *, name: str | None = None) -> None:
        self.after = checks.seconds("after", after)
        self.extra = checks.count("extra", extra)
        super().__init__(after=after, extra=extra, name=name)

    @override
    def _wrap(self, call: Function, target: Target) -> Function:
        if not target.is_async:
            raise TypeError(
                f"Hedge could not cancel the losing copies of {target.name}, which is sync; "
                "make it an `async def`, or use `await policy.acall(...)`"
            )

        async def hedged(*args: Any, **kwargs: Any) -> Any:
            raise_if_set(cancel_latches())
            race = _Race(partial(call, *args, **kwargs))
            try:
                async with racers() as start:
                    start(race.entrant())
                    for _ in range(self.extra):
                        await asleep(self.after, (race.over,))
                        if race.over.state or not _may_add_copy(target, args, kwargs):
                            break
                        target.emit("hedge", self.name, args)
                        start(race.entrant())
                    while not race.over.state:
                        await asleep(FOREVER, (race.over,))
                return race.outcome()
            finally:
                race.errors.clear()  # Their tracebacks lead back to the race.

        return hedged


def _may_add_copy(target: Target, args: Args, kwargs: Kwargs) -> bool:
    policy = target.policy
    if any_set(cancel_latches()) or seconds_left() <= 0:
        return False
    trusted = policy is not None and policy.allow_spent_arguments
    if not trusted and any_argument(target.fn, args, kwargs, is_one_shot):
        return False
    return policy is None or policy.budget is None or policy.budget._withdraw()


class _Race:
    def __init__(self, call: Function) -> None:
        self.over = Latch()
        self.errors: list[BaseException] = []
        self._results: list[Any] = []
        self._call = call
        self._entrants = 0

    def entrant(self) -> Function:
        self._entrants += 1
        return self._run

    async def _run(self) -> None:
        try:
            self._results.append(await self._call())
        except BaseException as error:
            self.errors.append(error)
            if not isinstance(error, Exception):
                raise
        finally:
            if self._results or len(self.errors) == self._entrants:
                self.over.set()

    def outcome(self) -> Any:
        if self._results:
            return self._results[0]
        # A copy that an inner guard turned away says less than one that ran.
        raise min(self.errors, key=lambda error: isinstance(error, Rejected))
