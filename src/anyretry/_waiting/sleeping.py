"""The two ways to sleep. Each returns when the time is up or any of the latches is set."""

import asyncio
import threading
import time
from collections.abc import Sequence
from types import MethodType

from anyretry._waiting.latch import Latch, Loop, Wake
from anyretry._waiting.runtimes import asyncio_task

FOREVER = 1e9  # Thirty years. The system's timers overflow not far beyond it.
_SIGNAL_CHECK = 0.05


def sleep(seconds: float, latches: Sequence[Latch] = ()) -> None:
    if not seconds:
        return
    seconds = min(seconds, FOREVER)
    # `time.sleep` and `threading.Lock` are looked up late, so that gevent can patch them.
    if not latches:
        time.sleep(seconds)
        return
    lock = threading.Lock()
    lock.acquire()
    wake = lock.release
    # A signal that lands on another thread does not interrupt the main one, which alone can run
    # the handler that would cancel this wait.
    step = _SIGNAL_CHECK if threading.get_ident() == threading.main_thread().ident else FOREVER
    until = time.monotonic() + seconds
    try:
        awake = _watch(latches, wake, None)
        while not awake and seconds > 0:
            awake = lock.acquire(timeout=min(seconds, step))
            seconds = until - time.monotonic()
    finally:
        _unwatch(latches, wake)


async def asleep(seconds: float, latches: Sequence[Latch] = ()) -> None:
    """Sleep in a task. This always yields, so that a loop of retries cannot starve the others."""
    seconds = min(seconds, FOREVER)
    task = asyncio_task()
    if task is None:
        return await _sleep_in_anyio(seconds, latches)
    if not seconds:
        return await asyncio.sleep(0)
    # A bare future takes half the memory of a cancel scope, and a crowd of them wakes far sooner.
    future = task.get_loop().create_future()
    wake = MethodType(_resolve, future)  # A third the size of a partial.
    timer = task.get_loop().call_later(seconds, wake)
    try:
        if latches and _watch(latches, wake, _current_loop()):
            task.get_loop().call_soon(wake)
        await future
    finally:
        timer.cancel()
        _unwatch(latches, wake)


async def _sleep_in_anyio(seconds: float, latches: Sequence[Latch]) -> None:
    import anyio

    if not latches:
        return await anyio.sleep(seconds)
    with anyio.CancelScope() as scope:
        try:
            if _watch(latches, scope.cancel, _current_loop()):
                scope.cancel()
            await anyio.sleep(seconds)
        finally:
            _unwatch(latches, scope.cancel)


def _current_loop() -> Loop:
    import anyio.lowlevel

    return anyio.lowlevel.current_token()


def _resolve(future: asyncio.Future[None]) -> None:
    if not future.done():
        future.set_result(None)


def _watch(latches: Sequence[Latch], wake: Wake, loop: Loop) -> bool:
    """Register with the latches, and tell whether one is set already."""
    for latch in latches:
        latch.sleepers[wake] = loop
        if latch.state:
            return True
    return False


def _unwatch(latches: Sequence[Latch], wake: Wake) -> None:
    for latch in latches:
        latch.sleepers.pop(wake, None)
