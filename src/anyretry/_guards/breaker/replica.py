"""Where a breaker's circuit is kept: here, and in a store if there is one."""

import threading
from collections.abc import Callable
from functools import partial
from typing import TypeAlias
from weakref import WeakMethod

from anyretry._admission.call import Call
from anyretry._admission.waits import Waits
from anyretry._events.event import Event
from anyretry._events.listeners import publish
from anyretry._guards.breaker.circuit import Circuit
from anyretry._guards.breaker.window import Window
from anyretry._guards.store import Store
from anyretry._waiting.clock import Clock
from anyretry._waiting.forks import repair_after_fork
from anyretry._waiting.latch import Latch

Step: TypeAlias = Callable[[Circuit, float], Circuit]

_LONGEST_JOURNAL = 1024  # After an outage of more steps than this, the store's word is final.


class LocalCircuit:
    """Takes each step at once, so that a breaker works the same with its store down.

    The steps also go in a journal, which the store's thread replays on the shared circuit. Another
    worker may have got there first, so what comes of that replaces the circuit here.
    """

    def __init__(
        self,
        name: str | None,
        window: float,
        clock: Clock,
        store: Store | None,
        changed: Callable[[bool], None],
    ) -> None:
        self._name, self.window, self._clock, self._store = name, window, clock, store
        self._changed = WeakMethod(changed)  # So that a breaker that is dropped goes at once.
        self.circuit = Circuit()
        self.counts: Window | None = Window(window, clock.now())  # None unless it is closed.
        self._announced = "closed"
        self._first_sync: Latch | None = None
        self._after_fork()
        repair_after_fork(self)
        self._first_sync = store._follow(name, self) if store and name else None
        self.has_caught_up = self._first_sync is None

    def _after_fork(self) -> None:
        self._lock = threading.RLock()
        self._journal: dict[Step, float] = {}
        self._proposed: list[Step] = []
        if self._first_sync:  # It may have been pending in the parent's thread.
            self._first_sync.set()
        self.circuit = self.circuit._replace(probes=())  # They run in the parent.

    def resize(self, window: float) -> None:
        self.window = window
        if (counts := self.counts) is not None:
            counts.resize(window, self._clock.now())

    def restore(self, circuit: Circuit) -> None:
        """Go back to an earlier circuit, with nothing counted, and tell nobody."""
        with self._lock:
            self._become(circuit._replace(probes=()))
            if self.counts is not None:
                self.counts = Window(self.window, self._clock.now())

    def catch_up(self) -> Waits[None]:
        """Wait for the store's first word, so that a new worker respects an open circuit."""
        if self._store and self._first_sync and not self.has_caught_up:
            yield from self._store._wait_for(self._first_sync)
            self.has_caught_up = True

    def take(self, step: Step, call: Call | None = None) -> Latch | None:
        """Take a step. If it changes anything, give a latch for a store to set once it knows.

        A step that a call takes is announced later, when that call has let go of its gates' lock.
        """
        with self._lock:
            now = self._clock.now()
            if (circuit := step(self.circuit, now)) is self.circuit:
                return None
            news = self._become(circuit)
            if self._store:
                self._journal[step] = now
                if len(self._journal) > _LONGEST_JOURNAL:
                    del self._journal[next(iter(self._journal))]
        synced = self._store._sync(self) if self._store else Latch()
        if call is None:
            self._announce(news, None)
        elif news is not None:
            call.defer(partial(self._announce, news, call))
        return synced

    def take_and_confirm(self, step: Step, call: Call) -> Waits[bool]:
        """Take a step, wait for any store to judge it, and tell whether it was possible here."""
        if (synced := self.take(step, call)) and self._store:
            yield from self._store._wait_for(synced)
        return synced is not None

    def propose(self, stored: Circuit | None, server_now: float) -> Circuit | None:
        with self._lock:
            skew = server_now - self._clock.now()
            self._proposed = list(self._journal)
            if stored is not None:
                return self._replay(stored, skew)
            # An empty store, perhaps just restarted, has no news. We may have some for it.
            has_news = self._journal or self.counts is None
            return self.circuit.shifted(skew) if has_news else None

    def adopt(self, stored: Circuit | None, server_now: float) -> None:
        if stored is None:
            return
        with self._lock:
            while self._proposed:
                self._journal.pop(self._proposed.pop(), None)
            news = self._become(self._replay(stored.shifted(self._clock.now() - server_now), 0.0))
        self._announce(news, None)

    def _replay(self, circuit: Circuit, skew: float) -> Circuit:
        for step, then in list(self._journal.items()):
            circuit = step(circuit, then + skew)
        return circuit

    def _become(self, circuit: Circuit) -> str | None:
        """Switch to a circuit, and give the new state if that is news."""
        state = announced = self._announced
        if circuit.era != self.circuit.era:
            closed = circuit.open_until is None
            self.counts = Window(self.window, self._clock.now()) if closed else None
            state = "closed" if closed else "open"
        if circuit.probes or circuit.passed:
            state = "half_open"
        self.circuit, self._announced = circuit, state
        return None if state == announced else state

    def _announce(self, state: str | None, call: Call | None) -> None:
        if state is None:
            return
        if state == "open" and (changed := self._changed()):
            changed(True)
        if call is None:  # Not caused by a call, so only the breaker's own name can label it.
            publish(Event("state_change", self._name or "CircuitBreaker", reason=state))
        else:
            call.target.emit("state_change", self._name, call.args, call.kwargs, reason=state)
