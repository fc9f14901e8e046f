"""What a shared gate has in hand: a few slots or places, which belong to the worker, not to a call.

So what was fetched for a call that is then cancelled serves the next one. A stock's state is under
its gate's lock, which the store's thread takes only between round trips.
"""

import itertools
import os
import weakref
from abc import abstractmethod
from collections.abc import Iterator

from typing_extensions import override

from anyretry._admission.call import Call
from anyretry._admission.contract import Contract
from anyretry._admission.waits import Waits
from anyretry._waiting.latch import Latch
from anyretry.redis._thread import Party, StoreThread


class Stock(Party):
    def __init__(self, thread: StoreThread, gate: Contract) -> None:
        self._gate = weakref.ref(gate)  # Or the thread would keep the gate, and its store, alive.
        self._joint = gate._joint
        super().__init__(thread)

    @override
    def start_afresh(self) -> None:
        self._id = os.urandom(8).hex()
        self._answered = Latch()

    def fetch(self, call: Call) -> Waits[None]:
        """Ask for what the first waiter lacks, and wait a little. It will then look again."""
        answered, gate = self._answered, self._gate()
        if gate is not None and self._joint.run(self._order, gate, call):
            yield from self.wait_for(answered)

    @abstractmethod
    def _order(self, gate: Contract, call: Call) -> bool:
        """See that the server is asked, and tell whether the call has to wait for that."""

    @override
    def hear_status(self) -> None:
        self._joint.run(self._regroup)
        self._wake()

    @abstractmethod
    def _regroup(self) -> None:
        """Forget any order, which may have failed, and ask for a turn if there is news."""

    def _has_waiters(self) -> bool:
        return (gate := self._gate()) is not None and gate._line is not None

    def _in_line(self, most: int) -> Iterator[Call]:
        """Give the first of the calls that wait at this gate, and not at another."""
        line = gate._line if (gate := self._gate()) is not None else None
        return (turn.call for turn in itertools.islice(line.in_order() if line else (), most))

    def _answer(self) -> None:
        answered, self._answered = self._answered, Latch()
        answered.set()

    def _wake(self) -> None:
        self._joint.run(self._answer)
        if (gate := self._gate()) is not None:
            gate.changed()
