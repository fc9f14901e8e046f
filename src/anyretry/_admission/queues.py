"""Who waits where. Nothing here knows why, or takes a lock.

A `Lane` holds waiters who are alike: one event loop, one priority, the same gates. It stands in the
`Line` of one gate that blocks it. Lanes that differ only in priority or in their keys' gates stand
together, as a `Group`. So when the blocker changes, one thing moves, however many are waiting.
"""

import itertools
from collections import OrderedDict
from collections.abc import Hashable, Iterator
from heapq import heapify, heappop, heappush
from typing import Any, Protocol, TypeAlias

Rank: TypeAlias = tuple[int, int]  # Minus the priority, and the order of arrival.
Entry: TypeAlias = tuple[Rank, int, "Member"]

_SMALL_HEAP = 16
_LONGEST_STRIDE = 1024
_serials = itertools.count()


class Queuer(Protocol):
    rank: Rank
    is_awake: bool
    on_timer: bool  # It sleeps until a known moment, which no release brings nearer.

    def wake(self) -> None: ...


class Member:
    """What stands in a queue, at the rank of its best waiter."""

    queue: "Queue | None" = None
    entry: Entry | None = None  # Any other entry for it in a heap is stale.

    def front(self) -> Any:
        raise NotImplementedError

    def move_to(self, queue: "Queue | None") -> None:
        """Stand in a queue, or at a new rank in the same one. An empty member stands nowhere."""
        left, front = self.queue, self.front()
        if front is None or queue is None:
            self.queue = self.entry = None
        else:
            entry = (front.rank, next(_serials), self)
            heappush(queue.heap, entry)
            self.queue, self.entry = queue, entry
            queue.settle()
        if left is not None and left is not self.queue:
            left.settle()


class Lane(Member):
    def __init__(self, key: Hashable, gates: int) -> None:
        self.key = key
        self.waiters: OrderedDict[Any, None] = OrderedDict()
        # For each gate, the seconds that its waiters need of it: all who came, and all who went.
        self.came = [0.0] * gates
        self.went = [0.0] * gates

    def front(self) -> Any:
        return next(iter(self.waiters), None)

    def line(self) -> "Line | None":
        queue = self.queue.queue if isinstance(self.queue, Group) else self.queue
        return queue if isinstance(queue, Line) else None


class Queue:
    def __init__(self) -> None:
        self.heap: list[Entry] = []
        self._sweep_at = _SMALL_HEAP
        self._told: Queuer | None = None

    def first(self) -> Member | None:
        heap = self.heap
        while heap and heap[0][2].entry is not heap[0]:
            heappop(heap)
        return heap[0][2] if heap else None

    def front(self) -> Any:
        member = self.first()
        return None if member is None else member.front()

    def settle(self) -> None:
        """After any change, wake the front waiter if it is a new one."""
        if len(self.heap) > self._sweep_at:
            live = [entry for entry in self.heap if entry[2].entry is entry]
            heapify(live)
            self.heap, self._sweep_at = live, 2 * len(live) + _SMALL_HEAP
        if (front := self.front()) is not self._told:
            self._front_changed()
            if front is not None:
                front.wake()
            self._told = front

    def _front_changed(self) -> None:
        pass

    def in_order(self) -> Iterator[Any]:
        """Yield the waiters, best first, at a cost that grows only with the number taken."""
        # A heap of places to go on from: in a heap, by its index, or in a lane, by an iterator.
        places: list[tuple[Rank, int, Any, Any]] = []

        def visit(heap: list[Entry], index: int) -> None:
            if index < len(heap):
                heappush(places, (heap[index][0], next(_serials), heap, index))

        def follow(rest: Iterator[Any]) -> None:
            if (waiter := next(rest, None)) is not None:
                heappush(places, (waiter.rank, next(_serials), rest, waiter))

        visit(self.heap, 0)
        while places:
            _, _, source, at = heappop(places)
            if not isinstance(source, list):
                yield at
                follow(source)
                continue
            visit(source, 2 * at + 1)
            visit(source, 2 * at + 2)
            if (member := source[at][2]).entry is not source[at]:
                continue
            if isinstance(member, Lane):
                follow(iter(member.waiters))
            else:
                visit(member.heap, 0)


class Group(Queue, Member):
    def _front_changed(self) -> None:
        self.move_to(self.queue)


class Line(Queue):
    """All that a gate has to do with waiters. It exists only while some lane needs the gate."""

    def __init__(self, gate: Any) -> None:
        super().__init__()
        self.gate = gate
        self.lanes: dict[Hashable, Lane] = {}  # Wherever they stand.
        self.groups: dict[Hashable, Group] = {}  # Those whose first gate this is.
        self.kept: dict[Any, float] = {}  # Who keeps its turn here from elsewhere, and until when.
        self._stride = 1
        self._last_woken: Queuer | None = None

    def wake_front(self) -> None:
        if (front := self.front()) is not None:
            front.wake()

    def wake_everyone(self) -> None:
        for lane in list(self.lanes.values()):
            lane.came, lane.went = [0.0] * len(lane.came), [0.0] * len(lane.came)
            for waiter in list(lane.waiters):
                waiter.reckon(lane)  # The gate's rate may have changed.
                waiter.wake()

    def released(self) -> None:
        if (front := self.front()) is not None and not front.on_timer:
            front.wake()

    # Waking one waiter after another admits one for each turn of the event loop, which on a busy
    # loop is far below the limit. So while the gate stays open, each batch is twice the last.

    def stayed_open(self) -> None:
        if self._last_woken is None or not self._last_woken.is_awake:
            self._stride = min(2 * self._stride, _LONGEST_STRIDE)
            for waiter in list(itertools.islice(self.in_order(), self._stride)):
                waiter.wake()
                self._last_woken = waiter

    def shut(self) -> None:
        self._stride = max(self._stride // 2, 1)

    def ran_out(self) -> None:
        self._stride = 1  # A store's next answer may be for one call.
