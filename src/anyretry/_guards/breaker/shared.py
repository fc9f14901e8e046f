"""A circuit that is kept in a store as well as here."""

from collections.abc import Callable

from typing_extensions import override

from anyretry._admission.call import Call
from anyretry._admission.waits import Waits
from anyretry._guards.breaker.circuit import Circuit
from anyretry._guards.breaker.replica import LocalCircuit, Step
from anyretry._guards.store import Store
from anyretry._waiting.clock import Clock
from anyretry._waiting.latch import Latch

_LONGEST_JOURNAL = 1024  # After an outage of more steps than this, the store's word is final.


class SharedCircuit(LocalCircuit):
    """Takes each step at once, so that a breaker works the same with its store down.

    The steps also go in a journal, which the store's thread replays on the shared circuit. Another
    worker may have got there first, so what comes of that replaces the circuit here.
    """

    def __init__(
        self, name: str, window: float, clock: Clock, changed: Callable[[bool], None], store: Store
    ) -> None:
        super().__init__(name, window, clock, changed)
        self.has_caught_up = False
        self._skew: float | None = None  # How far the server's clock is ahead.
        self._feed = store._feed(name, self)

    @override
    def _after_fork(self) -> None:
        super()._after_fork()
        self._journal: dict[Step, float] = {}
        self._proposed: list[Step] = []

    @property
    def is_alone(self) -> bool:
        return self._feed.is_alone

    def must_wait(self, call: Call | None) -> bool:
        """Tell whether the circuit has yet to be read, or the call's step to be judged."""
        return self._awaited(call) is not None

    def _awaited(self, call: Call | None) -> Latch | None:
        if not self.has_caught_up and (read := self._feed.catch_up()):
            return read
        judged: Latch | None = call.notes.get(self) if call else None
        return None if judged is None or judged.state else judged

    def wait(self, call: Call) -> Waits[None]:
        if answered := self._awaited(call):
            yield from self._feed.wait_for(answered)

    def take_on_approval(self, step: Step, call: Call) -> None:
        self.take(step, call)
        call.notes[self] = self._feed.sync()

    @override
    def _record(self, step: Step, now: float) -> None:
        self._journal[step] = now
        if len(self._journal) > _LONGEST_JOURNAL:
            del self._journal[next(iter(self._journal))]
        self._feed.sync()

    def set_clock(self, server_now: float, round_trip: float) -> None:
        # The old estimate stands while it can be true, or a slow reply would prolong an opening.
        least = server_now - self._clock.now()
        self._skew = min(max(self._skew or least, least), least + round_trip)

    def propose(self, stored: Circuit | None) -> Circuit | None:
        with self._lock:
            skew, self._proposed = self._skew or 0.0, list(self._journal)
            if stored is not None:
                return self._replay(stored, skew)
            # An empty store, perhaps just restarted, has no news. We may have some for it.
            has_news = self._journal or self.counts is None
            return self.circuit.shifted(skew) if has_news else None

    def adopt(self, stored: Circuit | None) -> None:
        if stored is None:
            return
        with self._lock:
            while self._proposed:
                self._journal.pop(self._proposed.pop(), None)
            news = self._become(self._replay(stored.shifted(-(self._skew or 0.0)), 0.0))
        self._announce(news, None)

    def _replay(self, circuit: Circuit, skew: float) -> Circuit:
        for step, then in list(self._journal.items()):
            circuit = step(circuit, then + skew)
        return circuit
