from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from anyretry._admission.guard import Target
from anyretry._admission.waits import Waits, await_through, wait_through
from anyretry._values.callables import Args, Kwargs

if TYPE_CHECKING:
    from anyretry._admission.gate import Gate

_NO_VERDICT = GeneratorExit()  # How an attempt that was given up is reported. Never raised.


class Tickets:
    """The tickets of one attempt of a block or a stream, which no function can stand around."""

    def __init__(self, gates: Sequence[Any], target: Target, args: Args, kwargs: Kwargs) -> None:
        self.args, self.kwargs = args, kwargs
        self._gates: Sequence[Gate[Any]] = gates
        self._site = target
        self._held: list[tuple[Gate[Any], Any]] = []

    def begin(self) -> None:
        wait_through(self._acquire())

    async def abegin(self) -> None:
        await await_through(self._acquire())

    def _acquire(self) -> Waits[None]:
        try:
            for gate in self._gates:
                if (ticket := gate._try_enter()) is None:
                    ticket = yield from gate._admit(self._site, self.args)
                self._held.append((gate, ticket))
        except BaseException:
            self.close()
            raise

    def progressed(self) -> None:
        self._held = [(gate, gate._progress(ticket, self._site)) for gate, ticket in self._held]

    def succeeded(self) -> None:
        self.release(None)

    def failed(self, error: Exception, last_item: object) -> bool:
        self.release(error)
        return False

    def close(self) -> None:
        self.release(_NO_VERDICT)

    def release(self, error: BaseException | None) -> None:
        if self._held:
            gate, ticket = self._held.pop()
            try:
                gate._exit(ticket, self._site, error, None)
            finally:  # A `failure_on` that raises must not cost the other gates their tickets.
                self.release(error)
