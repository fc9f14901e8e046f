"""Admission for blocks and generators, which no function can stand around."""

from typing import Any

from anyretry._admission.call import Call, Target
from anyretry._admission.faults import faulty_stream
from anyretry._admission.plan import Plan
from anyretry._admission.waits import Waits, await_through, wait_through
from anyretry._scopes.scope import injections
from anyretry._values.callables import Args, Kwargs


class Passage:
    """Holds the gates for one attempt at a time. It can supervise a stream that is not retried."""

    def __init__(self, plan: Plan, target: Target, args: Args, kwargs: Kwargs) -> None:
        self._call: Call | None = None
        self.args, self.kwargs = args, kwargs
        self._gates, self._timers, self._target = plan.admission, plan.timers, target

    def begin(self) -> None:
        wait_through(self._enter())

    async def abegin(self) -> None:
        await await_through(self._enter())

    def _enter(self) -> Waits[None]:
        call = self._call = Call(self._target, self.args, self.kwargs)
        call.has_result = False
        try:
            if not self._gates.admit(call):
                yield from self._gates.queue(call)
        except BaseException:
            self.close()
            raise

    def connect(self) -> Any:
        source = self._target.fn(*self.args, **self.kwargs)
        if injections:
            source = faulty_stream(source, self._target)
        for timer in self._timers:
            source = timer._time_items(source, self._target, self.args, self.kwargs)
        return source

    def progressed(self) -> None:
        if self._call is not None:
            self._gates.progressed(self._call)

    def succeeded(self) -> None:
        self.end(None)

    def failed(self, error: BaseException, last_item: object) -> bool:
        self.end(error)
        return False

    def end(self, error: BaseException | None) -> None:
        try:
            if self._call is None:
                return
            if error is None:
                self._gates.returned(self._call, None)
            else:
                self._gates.raised(self._call, error)
        finally:
            self.close()

    def close(self) -> None:
        if self._call is not None:
            self._gates.close(self._call)
            self._call = None

    # Nothing can guard the edges of a `with` block against a signal handler that raises.
    __del__ = close
