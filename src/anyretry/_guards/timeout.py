import contextvars
import sys
import threading
from collections.abc import AsyncGenerator, Awaitable
from functools import partial
from traceback import walk_stack
from types import FrameType
from typing import Any, Literal

from typing_extensions import override

from anyretry._admission.abandoned import mark_still_running, when_set
from anyretry._admission.call import Call, Target
from anyretry._admission.contract import Contract, title
from anyretry._admission.guard import Form, Guard
from anyretry._admission.plan import Plan
from anyretry._admission.stateful import Setting
from anyretry._admission.waits import time_allowed
from anyretry._errors import AttemptTimeout, BulkheadFull
from anyretry._safety.responses import close_response
from anyretry._scopes.scope import Level
from anyretry._values import checks
from anyretry._values.callables import Args, Function, Kwargs
from anyretry._values.checks import Duration
from anyretry._waiting.clock import REAL, deadline_in
from anyretry._waiting.latch import Latch
from anyretry._waiting.runtimes import within
from anyretry._waiting.sleeping import sleep
from anyretry._waiting.threads import SPARE_THREADS


class Timeout(Guard):
    """Cancels an async attempt that runs too long, and raises :class:`AttemptTimeout`.

    :param seconds: The limit for each attempt, from its admission, or for each item of an async
        generator. A nearer deadline shortens it.
    :param sync: What to do for sync code, which Python cannot stop. ``"cooperative"`` only sets
        :func:`time_left`. ``"abandon"`` runs the attempt in a thread, and stops waiting for it.
    :param max_abandoned: While this many abandoned threads are running, sync calls raise
        :class:`BulkheadFull`.
    :param name: Its label in errors and events.
    """

    kind = "timeout"
    seconds = Setting[float](partial(checks.seconds, zero=False))
    sync = Setting[str | None](
        partial(checks.choice, choices=("cooperative", "abandon")), optional=True
    )
    max_abandoned = Setting[int](checks.count)

    def __init__(
        self,
        seconds: Duration,
        sync: Literal["cooperative", "abandon"] | None = None,
        *,
        max_abandoned: int = 100,
        name: str | None = None,
    ) -> None:
        self._abandoned: set[Latch] = set()
        super().__init__(seconds=seconds, sync=sync, max_abandoned=max_abandoned, name=name)
        self._cap = _ThreadCap(self)

    @override
    def snapshot(self) -> dict[str, Any]:
        return super().snapshot() | {"abandoned": len(self._abandoned)}

    @override
    def _join(self, plan: Plan) -> None:
        plan.timers.append(self)
        if self.sync == "abandon" and not plan.is_async:
            plan.gates += (self._cap,)

    @override
    def _obstacle(self, form: Form) -> str | None:
        return None if form == "an async generator" else "Timeout"

    @override
    def _after_fork(self) -> None:
        super()._after_fork()
        self._abandoned = set()
        self._cap._after_fork()

    def _time(self, attempt: Function, target: Target) -> Function:
        def timed(*args: Any, **kwargs: Any) -> Any:
            if self.sync == "abandon":
                return self._in_thread(attempt, target, args, kwargs)
            self._check_mode(target)
            return self._cooperate(attempt, args, kwargs)

        if target.is_async:
            return self._cancelling(attempt, target)
        self._check_mode(target)
        return timed

    def _time_items(self, source: Any, target: Target, args: Args, kwargs: Kwargs) -> Any:
        return _TimedItems(self, target, args, kwargs, source)

    def _check_mode(self, target: Target) -> None:
        if self.sync is None:
            raise TypeError(
                f"Timeout cannot stop {target.name}, which is sync. Pass sync='cooperative' and "
                "give time_left() to the client, or sync='abandon' to leave it running in a thread"
            )

    def _cancelling(self, attempt: Function, target: Target) -> Function:
        async def timed(*args: Any, **kwargs: Any) -> Any:
            limit = self.seconds
            seconds = time_allowed(limit)
            level = Level(deadline=deadline_in(limit, REAL))
            try:
                timed_out = partial(self._timed_out, seconds, seconds < limit, target, args, kwargs)
                return await within(seconds, attempt(*args, **kwargs), timed_out)
            finally:
                level.close()

        return timed

    def _cooperate(self, attempt: Function, args: Args, kwargs: Kwargs) -> Any:
        level = Level(deadline=deadline_in(self.seconds, REAL, in_loop=False))
        try:
            return attempt(*args, **kwargs)
        finally:
            level.close()

    def _in_thread(self, attempt: Function, target: Target, args: Args, kwargs: Kwargs) -> Any:
        self._check_threads(target)
        limit = self.seconds
        seconds = time_allowed(limit)
        if not seconds:  # Work that began now would be done after its failure had been reported.
            raise self._timed_out(seconds, True, target, args, kwargs)
        job = _Job(partial(self._cooperate, attempt, args, kwargs))
        done = SPARE_THREADS.start(partial(contextvars.copy_context().run, job.run))
        try:
            sleep(seconds, (done,))
            if not done.state:
                raise self._timed_out(seconds, seconds < limit, target, args, kwargs, job.stack())
        except BaseException as error:  # Which may come from a signal handler too.
            self._abandoned.add(done)
            when_set(done, partial(self._abandoned.discard, done))
            when_set(done, job.drop)
            mark_still_running(error, done)
            raise
        return job.outcome()

    def _check_threads(self, target: Target) -> None:
        if self._abandoned and len(self._abandoned) >= self.max_abandoned:
            raise BulkheadFull(
                f"{title(self, target)} has {len(self._abandoned)} abandoned threads that are "
                "still running; give the client a timeout of its own, or raise max_abandoned"
            )

    def _timed_out(
        self,
        seconds: float,
        by_deadline: bool,
        target: Target,
        args: Args,
        kwargs: Kwargs,
        stack: object = None,
    ) -> AttemptTimeout:
        when = "at the deadline, after" if by_deadline else "after"
        error = AttemptTimeout(
            f"{title(self, target)} gave up on an attempt {when} {seconds:.3g} s"
        )
        error.by_deadline, error.still_running = by_deadline, stack is not None
        if stack is not None:
            vars(error)["_frames"] = stack
        target.emit("timeout", self.name, args, kwargs, error)
        return error


class _ThreadCap(Contract):
    """Refuses a call before it takes anything from the other gates."""

    def __init__(self, timeout: Timeout) -> None:
        self._timeout, self._settings = timeout, {"name": timeout.name}
        self._joint = timeout._joint

    @override
    def delay(self, call: Call, now: float) -> float:
        self._timeout._check_threads(call.target)
        return 0.0


class _TimedItems:
    """An async generator, each of whose steps is timed. The consumer's time between them is not."""

    def __init__(
        self,
        timeout: Timeout,
        target: Target,
        args: Args,
        kwargs: Kwargs,
        source: AsyncGenerator[Any, Any],
    ) -> None:
        self._timeout, self._target, self._source = timeout, target, source
        self._args, self._kwargs = args, kwargs
        self.aclose = source.aclose

    def __anext__(self) -> Awaitable[Any]:
        return self.asend(None)

    def asend(self, value: object) -> Awaitable[Any]:
        return self._timed(self._source.asend(value))

    def athrow(self, error: BaseException) -> Awaitable[Any]:
        return self._timed(self._source.athrow(error))

    def _timed(self, step: Awaitable[Any]) -> Awaitable[Any]:
        timed = self._timeout._cancelling(lambda *args, **kwargs: step, self._target)
        return timed(*self._args, **self._kwargs)  # type: ignore[no-any-return]


class _Job:
    """Carries a result or an error from one thread to another."""

    def __init__(self, work: Function) -> None:
        self._work = work
        self._thread = 0
        self._result: Any = None
        self._errors: list[BaseException] = []

    def run(self) -> None:
        self._thread = threading.get_ident()
        try:
            self._result = self._work()
        except BaseException as error:
            self._errors.append(error)

    def outcome(self) -> Any:
        if self._errors:
            raise self._errors.pop()  # Not kept, since its traceback leads back here.
        return self._result

    def drop(self) -> None:
        close_response(self._errors.pop() if self._errors else self._result)

    def stack(self) -> "_Stack":
        """Give the frames that it is stuck in, outermost first. They show if a write was sent."""
        frame = sys._current_frames().get(self._thread)
        return _Stack([frame for frame, _ in walk_stack(frame)][::-1] if frame else ())


class _Stack(tuple[FrameType, ...]):
    def __reduce__(self) -> tuple[Any, ...]:
        return tuple, ()
