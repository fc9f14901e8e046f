"""The two ways to sleep. Each returns when the time is up or any of the latches is set."""

import asyncio
import sys
import threading
import time
from collections.abc import Sequence
from types import MethodType

from anyretry._waiting.latch import Latch, Loop, Wake
from anyretry._waiting.runtimes import asyncio_task
from anyretry._waiting.system import SYSTEM

FOREVER = 1e9  # Thirty years. The system's timers overflow not far beyond it.
_SIGNAL_CHECK = 0.05
_EVENTLET_CHECK = 1.0


def sleep(seconds: float, latches: Sequence[Latch] = ()) -> None:
    if not seconds:
        return
    if seconds > FOREVER:
        seconds = FOREVER
    step = threading.TIMEOUT_MAX  # Only 49 days on Windows.
    # `time.sleep` and `threading.Lock` are looked up late, so that gevent can patch them.
    if not latches:
        while seconds > step:
            time.sleep(step)
            seconds -= step
        time.sleep(seconds)
        return
    lock = threading.Lock()
    lock.acquire()
    wake = lock.release
    # A signal that lands on another thread does not interrupt the main one, which alone can run
    # the handler that would cancel this wait.
    if step > _SIGNAL_CHECK and threading.get_ident() == threading.main_thread().ident:
        step = _SIGNAL_CHECK
    elif "eventlet" in sys.modules:  # Its locks wake nobody when a real thread releases them.
        step = min(step, _EVENTLET_CHECK)
    until = SYSTEM.now() + seconds
    try:
        if not _watch(latches, wake, None):
            while seconds > 0 and not lock.acquire(True, seconds if seconds < step else step):
                seconds = until - SYSTEM.now()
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
