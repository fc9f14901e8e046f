"""The method: contenders take turns in short rounds, and each one's best round counts."""

import asyncio
import functools
import gc
import inspect
import time
from itertools import repeat
from typing import NamedTuple

OURS = "anyretry"
ROUNDS = 40
ROUND_SECONDS = 0.004


class Result(NamedTuple):
    case: str
    unit: str
    figures: dict[str, float]
    aside: tuple[str, ...] = ("hand-written",)  # Shown, but not peers.

    @property
    def best_peer(self):
        peers = self.figures.keys() - {OURS, *self.aside}
        return min(peers, key=self.figures.get)

    @property
    def lead(self):
        return self.figures[self.best_peer] / max(self.figures[OURS], 1e-9)


def race(loops, bare=None):
    """Time each `loop(n)`, sync or async. Give nanoseconds a pass, less those of `bare`."""
    loops = loops | ({None: bare} if bare else {})
    with asyncio.Runner() as runner:

        async def clock_async(loop, n):
            start = time.perf_counter()
            await loop(n)
            return (time.perf_counter() - start) / n

        def clock(loop, n):
            if inspect.iscoroutinefunction(loop):
                return runner.run(clock_async(loop, n))
            start = time.perf_counter()
            loop(n)
            return (time.perf_counter() - start) / n

        for loop in loops.values():
            clock(loop, 20)
        sizes = {name: int(ROUND_SECONDS / clock(loop, 100)) + 1 for name, loop in loops.items()}
        best = dict.fromkeys(loops, float("inf"))
        for _ in range(ROUNDS):
            gc.collect(1)
            for name, loop in loops.items():
                best[name] = min(best[name], clock(loop, sizes[name]))
    floor = best.pop(None, 0.0)
    return {name: (seconds - floor) * 1e9 for name, seconds in best.items()}


def calling(fn, *args, **kwargs):
    if args or kwargs:
        fn = functools.partial(fn, *args, **kwargs)

    def loop(n):
        for _ in repeat(None, n):
            fn(1)

    return own_code(loop)


def awaiting(fn, *args, **kwargs):
    if args or kwargs:
        fn = functools.partial(fn, *args, **kwargs)

    async def loop(n):
        for _ in repeat(None, n):
            await fn(1)

    return own_code(loop)


def calling_get(adapter):
    def loop(n):
        for _ in repeat(None, n):
            adapter.get(1)

    return own_code(loop)


def awaiting_get(adapter):
    async def loop(n):
        for _ in repeat(None, n):
            await adapter.get(1)

    return own_code(loop)


def own_code(fn):
    """Keep one contender from undoing what the interpreter has specialised for another."""
    fn.__code__ = fn.__code__.replace()
    return fn
