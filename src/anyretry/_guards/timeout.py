import contextvars
from functools import partial
from types import CoroutineType
from typing import Any, Literal

from typing_extensions import override

from anyretry._admission.gate import hidden_coroutine
from anyretry._admission.guard import Guard, Target
from anyretry._admission.waits import patience
from anyretry._errors import AttemptTimeout
from anyretry._guards.bulkhead import Bulkhead
from anyretry._scopes.scope import Level, cancel_latches
from anyretry._scopes.token import raise_if_set
from anyretry._values import checks
from anyretry._values.callables import Args, Function, Kwargs
from anyretry._values.checks import Duration
from anyretry._waiting.clock import REAL, deadline_in
from anyretry._waiting.runtimes import within
from anyretry._waiting.sleeping import sleep
from anyretry._waiting.threads import SPARE_THREADS

_SYNC_MODES = ("cooperative", "abandon")


class Timeout(Guard):
    """Cancels an async attempt that runs too long, and raises :class:`AttemptTimeout`.

    :param seconds: The limit for each attempt. A nearer deadline shortens it.
    :param sync: What to do for sync code, which Python cannot stop. ``"cooperative"`` only sets
        :func:`time_left`. ``"abandon"`` runs the attempt in a thread, and stops waiting for it.
    :param name: Its label in errors and events.
    """

    def __init__(
        self,
        seconds: Duration,
        sync: Literal["cooperative", "abandon"] | None = None,
        *,
        name: str | None = None,
    ) -> None:
        self.seconds = checks.seconds("seconds", seconds, zero=False)
        self.sync = None if sync is None else checks.choice("sync", sync, _SYNC_MODES)
        super().__init__(seconds=seconds, sync=sync, name=name)

    @override
    def _check_inside(self, outer: Guard) -> None:
        if self.sync == "abandon" and isinstance(outer, Bulkhead):
            raise ValueError(
                'list the Bulkhead after Timeout(sync="abandon"), '
                "so that an abandoned thread keeps its place until it ends"
            )

    @override
    def _wrap(self, call: Function, target: Target) -> Function:
        async def timed(*args: Any, **kwargs: Any) -> Any:
            seconds = patience(self.seconds)
            level = self._open_level(target)
            try:
                timed_out = partial(self._timed_out, seconds, target, args)
                return await within(seconds, call(*args, **kwargs), timed_out)
            finally:
                level.close()

        def cooperative(*args: Any, **kwargs: Any) -> Any:
            level = self._open_level(target)
            try:
                result = call(*args, **kwargs)
            finally:
                level.close()
            if type(result) is CoroutineType:
                raise hidden_coroutine(result, target)
            return result

        def abandoning(*args: Any, **kwargs: Any) -> Any:
            raise_if_set(cancel_latches())
            seconds = patience(self.seconds)
            outcome, context = _Outcome(), contextvars.copy_context()
            done = SPARE_THREADS.start(
                partial(context.run, outcome.capture, cooperative, args, kwargs)
            )
            sleep(seconds, (done,))
            if done.state:
                return outcome.unwrap()
            raise self._timed_out(seconds, target, args)

        if target.is_async:
            return timed
        if self.sync is None:
            raise TypeError(
                f"Timeout cannot stop {target.name}, which is sync. Pass sync='cooperative' and "
                "give time_left() to the client, or sync='abandon' to leave it running in a thread"
            )
        return cooperative if self.sync == "cooperative" else abandoning

    def _timed_out(self, seconds: float, target: Target, args: Args) -> AttemptTimeout:
        by_deadline = seconds < self.seconds
        when = "at the deadline, after" if by_deadline else "after"
        error = AttemptTimeout(
            f"{self._title(target)} gave up on an attempt {when} {seconds:.3g} s"
        )
        error.by_deadline, error.still_running = by_deadline, not target.is_async
        target.emit("timeout", self.name, args, error)
        return error

    def _open_level(self, target: Target) -> Level:
        raise_if_set(cancel_latches())
        return Level(deadline=deadline_in(self.seconds, REAL, in_loop=target.is_async))


class _Outcome:
    """Carries a result or an error from one thread to another."""

    def __init__(self) -> None:
        self._result: Any = None
        self._errors: list[BaseException] = []

    def capture(self, call: Function, args: Args, kwargs: Kwargs) -> None:
        try:
            self._result = call(*args, **kwargs)
        except BaseException as error:
            self._errors.append(error)

    def unwrap(self) -> Any:
        if self._errors:
            raise self._errors.pop()  # Not kept, since its traceback leads back here.
        return self._result
