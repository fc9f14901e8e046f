"""The places where asyncio and trio differ.

anyio's cancel scopes keep cancelling until they are left, which would cut short the `finally`
blocks of code written for asyncio. So users' code is cancelled natively there, and through anyio
elsewhere. anyio is imported late, since a program with only threads never needs it.
"""

import asyncio
import math
import sys
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine
from contextlib import asynccontextmanager, suppress
from traceback import walk_tb
from typing import Any, TypeAlias, TypeVar

from anyretry._errors import is_final, leaves
from anyretry._waiting.system import Now

T = TypeVar("T")
Job: TypeAlias = Callable[[], Coroutine[Any, Any, None]]

_DEEPEST_CONTEXT = 50


def asyncio_task() -> asyncio.Task[Any] | None:
    loop = asyncio._get_running_loop()
    return None if loop is None else asyncio.current_task(loop)


def loop_time() -> Now | None:
    """Find the running loop's clock, if it has one of its own that any thread can read."""
    loop = asyncio._get_running_loop()
    if loop is not None:
        # uvloop's time stands still between its iterations, which would fool a worker thread.
        if not isinstance(loop, asyncio.BaseEventLoop):
            return None
        now = loop.time
        return None if getattr(now, "__func__", None) is asyncio.BaseEventLoop.time else now
    if trio := sys.modules.get("trio"):
        with suppress(RuntimeError, AttributeError):  # Not running, or still being imported.
            return trio.lowlevel.current_clock().current_time  # type: ignore[no-any-return]
    return None


async def within(seconds: float, work: Awaitable[T], timed_out: Callable[[], Exception]) -> T:
    """Await `work`, cancelling it after `seconds`. A result that comes late is kept."""
    # The timer is asked whether it fired, since clean-up may raise any error in its place.
    try:
        if task := asyncio_task():
            async with asyncio.timeout_at(task.get_loop().time() + seconds) as timer:
                fired = timer.expired
                return await work
        import anyio

        with anyio.fail_after(seconds) as scope:
            fired = lambda: scope.cancel_called  # noqa: E731
            return await work
    except asyncio.CancelledError:
        if fired():
            import anyio.lowlevel

            # The caller was cancelled as well. If a cancel scope did that, let it raise its own
            # CancelledError, since it would not catch one that began as ours.
            await anyio.lowlevel.checkpoint_if_cancelled()
        raise
    except Exception as error:
        if is_final(error) or not fired():
            raise
        raise timed_out() from error


@asynccontextmanager
async def racers() -> AsyncIterator[Callable[[Job], object]]:
    """Give a function that starts tasks. On the way out they are cancelled and awaited."""
    if asyncio_task():
        tasks: list[asyncio.Task[None]] = []
        async with asyncio.TaskGroup() as native:
            yield lambda job: tasks.append(native.create_task(job()))
            while tasks:
                tasks.pop().cancel()
    else:
        import anyio

        async with anyio.create_task_group() as group:
            yield group.start_soon
            group.cancel_scope.cancel()


def cancel_requests() -> int:
    task = asyncio_task()
    return task.cancelling() if task else 0


def hides_cancellation(error: BaseException, earlier_requests: int = 0) -> bool:
    """Tell whether the running task was cancelled, and its clean-up raised `error` instead."""
    task = asyncio_task()
    if task is None:
        import anyio

        return anyio.current_effective_deadline() == -math.inf
    # The count alone misleads: it stays up through a caller's clean-up, where retries must work,
    # and before Python 3.13 a TaskGroup can leave it up for good.
    if task.cancelling() <= earlier_requests:
        return False
    members = leaves(error) if isinstance(error, BaseExceptionGroup) else ()
    return any(map(_replaced_cancellation, (error, *members)))


def _replaced_cancellation(error: BaseException) -> bool:
    attempts_frames: set[object] = set()
    for _ in range(_DEEPEST_CONTEXT):
        attempts_frames |= {frame for frame, _ in walk_tb(error.__traceback__)}
        context = error.__context__
        if context is None or context.__traceback__ is None:
            return False
        if context.__traceback__.tb_frame not in attempts_frames:
            return False  # A caller was handling that one before this attempt began.
        if isinstance(context, asyncio.CancelledError) and not _is_timeout_of(error, context):
            return True
        error = context
    return False


def _is_timeout_of(error: BaseException, cancellation: BaseException) -> bool:
    """Tell whether a library's timeout made this cancellation itself, and converted it."""
    if not isinstance(error, TimeoutError) or error.__cause__ not in (None, cancellation):
        return False
    modules = [frame.f_globals.get("__name__", "") for frame, _ in walk_tb(error.__traceback__)]
    return bool(modules) and modules[-1].partition(".")[0] in ("aiohttp", "anyio", "asyncio")
