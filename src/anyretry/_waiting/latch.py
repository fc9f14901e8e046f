"""A one-shot signal that wakes threads, asyncio tasks and trio tasks."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from typing import TYPE_CHECKING, TypeAlias, TypeVar

from anyretry._waiting.runtimes import asyncio_task

if TYPE_CHECKING:
    from anyio.lowlevel import EventLoopToken

K = TypeVar("K")
V = TypeVar("V")
Wake: TypeAlias = Callable[[], object]
Loop: TypeAlias = "EventLoopToken | None"  # None for a thread.


class Latch:
    """Set once, from anywhere.

    A signal handler may set it in the middle of any other method, so it takes no lock: each step is
    one atomic dict operation. Whoever depends on it registers first and looks at `state` second,
    while `set` goes in the opposite order, so that no wake-up falls between the two.
    """

    __slots__ = ("children", "sleepers", "state")

    def __init__(self) -> None:
        self.state: dict[str, object] = {}  # Empty until set, and then {"reason": ...}.
        self.sleepers: dict[Wake, Loop] = {}
        self.children: dict[Latch, None] = {}

    def follow(self, parent: "Latch") -> None:
        parent.children[self] = None
        if parent.state:
            self.set(parent.state["reason"])

    def unfollow(self, parent: "Latch") -> None:
        parent.children.pop(self, None)

    def set(self, reason: object = None) -> None:
        """Set this latch and its followers."""
        batches: dict[Loop, list[Wake]] = {}
        pending = [(self, reason)]
        while pending:
            latch, reason = pending.pop()
            reason = latch.state.setdefault("reason", reason)
            if latch.children:
                pending += [(child, reason) for child, _ in _drain(latch.children)]
            for wake, loop in _drain(latch.sleepers):
                batches.setdefault(loop, []).append(wake)

        for loop, batch in batches.items():
            if loop is None:
                _wake_all(batch)
                continue
            if (task := asyncio_task()) is not None and task.get_loop() is loop.native_token:
                task.get_loop().call_soon(_wake_all, batch)  # It is awake, so needs no system call.
                continue
            with suppress(RuntimeError):  # The loop has closed.
                # One callback for each sleeper would fill the pipe that also carries signals.
                loop.try_run_sync_soon(_wake_all, batch)


def any_set(latches: Iterable[Latch]) -> bool:
    return any(latch.state for latch in latches)


def _drain(items: dict[K, V]) -> Iterator[tuple[K, V]]:
    while items:
        try:
            yield items.popitem()
        except KeyError:  # Another thread took the last one.
            return


def _wake_all(batch: list[Wake]) -> None:
    for wake in reversed(batch):  # The longest asleep first.
        try:
            wake()
        except RuntimeError:  # A thread's lock, which another latch has released.
            continue
