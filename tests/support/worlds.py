"""One scenario of many callers, in simulated time: in threads, on asyncio and on trio.

A scenario is written as async code. In the world of threads each `spawn` is a real thread, and the
threads take turns, so its coroutines run straight through and the guards are the sync ones.
"""

import asyncio
import contextvars
import heapq
import itertools
import random
import threading
from collections import Counter
from contextlib import ExitStack
from unittest import mock

import anyio
import trio.testing

from anyretry import time_left
from anyretry._waiting.clock import DEFAULT, REAL
from anyretry._waiting.latch import any_set
from tests.support import simulation
from tests.support.ways import Runtime

_LONGEST_RUN = 1e6


class World:
    is_async = True

    def __init__(self):
        self.outcomes = Counter()

    def guard(self, decorate, backend):
        async def call(*args):
            return await backend(*args)

        return decorate(call)

    async def sleep(self, seconds):
        await anyio.sleep(seconds)

    def spawn(self, fn, *args):
        self._tasks.start_soon(fn, *args)

    async def _main(self, scenario):
        with anyio.fail_after(_LONGEST_RUN):
            async with anyio.create_task_group() as self._tasks:
                await scenario()

    async def request(self, seconds):
        """Wait for a reply, like a client that is given `time_left()` as its timeout."""
        left = time_left()
        await self.sleep(seconds if left is None else min(seconds, left))
        if left is not None and left < seconds:
            raise TimeoutError

    async def note(self, call, *args):
        """Make a call, and count how it ends."""
        try:
            await call(*args)
        except Exception as error:
            self.outcomes[type(error).__name__] += 1
        else:
            self.outcomes["ok"] += 1

    def crowd(self, call, size):
        for _ in range(size):
            self.spawn(self.note, call)

    def steadily(self, call, per_second, seconds):
        """Start calls at an even pace, however the earlier ones fare."""

        async def arrivals():
            for _ in range(round(per_second * seconds)):
                self.spawn(self.note, call)
                await self.sleep(1 / per_second)

        self.spawn(arrivals)


class Asyncio(World):
    def now(self):
        return simulation.now()

    def stall(self, seconds):
        simulation.stall(seconds)

    def run(self, scenario):
        with _clocks():
            simulation.simulate(self._main(scenario))


class Trio(World):
    def run(self, scenario):
        clock = trio.testing.MockClock(autojump_threshold=0)
        self.now, self.stall = clock.current_time, clock.jump
        # trio shuffles its tasks, and has no public way to do so repeatably.
        seeded = {"_ALLOW_DETERMINISTIC_SCHEDULING": True, "_r": random.Random(0)}
        with _clocks(now=self.now), mock.patch.multiple("trio._core._run", **seeded):
            trio.run(self._main, scenario, clock=clock)


class Threads(World):
    is_async = False

    def __init__(self):
        super().__init__()
        self._now, self._agenda, self._order = 0.0, [], itertools.count()
        self._errors, self._over = [], threading.Event()

    def now(self):
        return self._now

    def stall(self, seconds):
        self._now += seconds

    def guard(self, decorate, backend):
        guarded = decorate(lambda *args: _finish(backend(*args)))

        async def call(*args):
            return guarded(*args)

        return call

    async def sleep(self, seconds):
        self._block(seconds)

    def spawn(self, fn, *args):
        def life():
            try:
                _finish(fn(*args))
            except BaseException as error:
                self._errors.append(error)
            self._hand_over()

        thread = threading.Thread(target=contextvars.copy_context().run, args=[life], daemon=True)
        self._plan(0, [thread.start])

    def run(self, scenario):
        with _clocks(now=self.now, sleep=self._block):
            self.spawn(scenario)
            self._hand_over()
            self._over.wait()
        if self._errors:
            raise self._errors[0]

    def _plan(self, seconds, once):
        heapq.heappush(self._agenda, (self._now + seconds, next(self._order), once))

    def _block(self, seconds, latches=()):
        if any_set(latches):
            return
        (baton := threading.Lock()).acquire()
        once = [baton.release]
        wake = lambda: self._plan(0, once)  # noqa: E731
        self._plan(seconds, once)
        for latch in latches:
            latch.sleepers[wake] = None
        self._hand_over()
        baton.acquire()
        for latch in latches:
            latch.sleepers.pop(wake, None)

    def _hand_over(self):
        while self._agenda:
            when, _, once = heapq.heappop(self._agenda)
            if once and when > _LONGEST_RUN:
                self._errors.append(AssertionError("the simulation hangs"))
                break
            if once:
                self._now = max(self._now, when)
                return once.pop()()
        self._over.set()


WORLDS = {"threads": Threads, "asyncio": Asyncio, "trio": Trio}


class Simulated(Runtime):
    """asyncio or trio in simulated time, where no load on the machine can reorder two timers."""

    def _run_loop(self, main):
        results = []

        async def scenario():
            results.append(await main())

        WORLDS[self.name]().run(scenario)
        return results.pop()


def _clocks(**replacements):
    stack = ExitStack()
    for clock in DEFAULT, REAL:
        stack.enter_context(
            mock.patch.multiple(clock, draw=random.Random(0).random, **replacements)
        )
    return stack


def _finish(coroutine):
    try:
        coroutine.send(None)
    except StopIteration as done:
        return done.value
    raise asyncio.InvalidStateError("in the world of threads, nothing may really be awaited")


def busiest(times, span=1.0, weights=None):
    """Give the most starts, or the greatest weight of them, in any `span` seconds."""
    weights, first, inside, most = weights or [1] * len(times), 0, 0, 0
    for time, weight in zip(times, weights, strict=True):
        inside += weight
        while times[first] <= time - span + 1e-6:
            inside, first = inside - weights[first], first + 1
        most = max(most, inside)
    return most
