"""Where a breaker's circuit is kept in this process, and how its changes are announced."""

import threading
from collections.abc import Callable
from functools import partial
from typing import TypeAlias
from weakref import WeakMethod

from anyretry._admission.call import Call
from anyretry._events.event import Event
from anyretry._events.listeners import publish
from anyretry._guards.breaker.circuit import Circuit
from anyretry._guards.breaker.window import Window
from anyretry._waiting.clock import Clock
from anyretry._waiting.forks import repair_after_fork

Step: TypeAlias = Callable[[Circuit, float], Circuit]


class LocalCircuit:
    def __init__(
        self, name: str | None, window: float, clock: Clock, changed: Callable[[bool], None]
    ) -> None:
        self._name, self.window, self._clock = name, window, clock
        self._changed = WeakMethod(changed)  # So that a breaker that is dropped goes at once.
        self.circuit = Circuit()
        self.counts: Window | None = Window(window, clock.now())  # None unless it is closed.
        self.has_caught_up = True  # With a store. See `SharedCircuit`.
        self._announced = "closed"
        self._after_fork()
        repair_after_fork(self)

    def _after_fork(self) -> None:
        self._lock = threading.RLock()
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

    def take(self, step: Step, call: Call | None = None) -> None:
        """Take a step. If a call takes it, it is announced once that call lets go of the lock."""
        with self._lock:
            now = self._clock.now()
            if (circuit := step(self.circuit, now)) is self.circuit:
                return
            news = self._become(circuit)
            self._record(step, now)
        if call is None:
            self._announce(news, None)
        elif news is not None:
            call.defer(partial(self._announce, news, call))

    def _record(self, step: Step, now: float) -> None:
        pass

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
