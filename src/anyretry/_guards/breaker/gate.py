import math
import os
from functools import partial
from typing import Any, Literal, NamedTuple

from typing_extensions import override

from anyretry._admission.gate import Gate
from anyretry._admission.guard import Target
from anyretry._admission.waits import Waits
from anyretry._admission.window import Window
from anyretry._classify.http import status_of
from anyretry._classify.judge import is_transient
from anyretry._classify.matcher import Conditions, Matcher
from anyretry._errors import (
    AttemptTimeout,
    CircuitOpen,
    Rejected,
    is_final,
    leaves,
    underlying,
)
from anyretry._guards.breaker import circuit as steps
from anyretry._guards.breaker.replica import LocalCircuit
from anyretry._guards.store import Store, check_store
from anyretry._scopes.scope import attempt_number
from anyretry._values import checks
from anyretry._values.checks import Duration
from anyretry._waiting.clock import Clock, resolve
from anyretry._waiting.runtimes import hides_cancellation


class _Probe(NamedTuple):
    era: str
    id: str


# While the circuit is closed, a call's ticket is the window that its outcome belongs in. A change
# of state discards the window, and with it any outcome that comes late.
class CircuitBreaker(Gate[Window | _Probe]):
    """Stops calling a backend that is failing, and lets a few probes find out when it is back.

    :param failure_rate: The share of failures, from 0 to 1, at which it opens.
    :param min_calls: Calls that must have ended in the window before it may open.
    :param window: How many seconds back it counts.
    :param open_for: Seconds for which it raises :class:`CircuitOpen` before probing.
    :param probes: Trial calls, all of which must succeed for it to close.
    :param failure_on: What counts as a failure, given like ``retry_on``. By default: a transient
        error, an HTTP 5xx, or an error or result that the policy retries.
    :param name: Its label in errors and events, and its key in a store.
    :param clock: A :class:`~anyretry.testing.VirtualClock`, for tests.
    :param store: A :class:`~anyretry.redis.RedisStore`, to share the circuit with other workers.
    """

    def __init__(
        self,
        failure_rate: float = 0.5,
        min_calls: int = 10,
        window: Duration = 30,
        open_for: Duration = 10,
        probes: int = 1,
        failure_on: Conditions | None = None,
        *,
        name: str | None = None,
        clock: Clock | None = None,
        store: Store | None = None,
    ) -> None:
        self.failure_rate = checks.number("failure_rate", failure_rate, zero=False)
        if self.failure_rate > 1:
            raise ValueError(f"failure_rate must be at most 1 (0.5 is 50%), not {failure_rate!r}")
        self.min_calls = checks.count("min_calls", min_calls)
        self.window = checks.seconds("window", window, zero=False)
        self.open_for = checks.seconds("open_for", open_for, zero=False)
        self.probes = checks.count("probes", probes)
        self.failure_on = failure_on
        self._failure_on = None if failure_on is None else Matcher("failure_on", failure_on)
        self._clock = resolve(clock)
        super().__init__(
            failure_rate=failure_rate,
            min_calls=min_calls,
            window=window,
            open_for=open_for,
            probes=probes,
            failure_on=failure_on,
            name=name,
            clock=clock,
            store=store,
        )
        self._local = LocalCircuit(name, self.window, self._clock, check_store(store, name, clock))

    @property
    def state(self) -> Literal["closed", "open", "half_open"]:
        """``"closed"``, ``"open"`` or ``"half_open"``."""
        circuit = self._local.circuit
        if circuit.open_until is None:
            return "closed"
        return "open" if circuit.stays_open_for(self._clock.now()) else "half_open"

    def force_open(self) -> None:
        """Open the circuit, and hold it open until :meth:`reset`."""
        self._local.take(partial(steps.force_open, new_era=_new_id()))

    def reset(self) -> None:
        """Close the circuit, and forget the calls that it has counted."""
        self._local.take(partial(steps.reset, new_era=_new_id()))

    @override
    def _stays_open_for(self) -> float:
        return self._local.circuit.stays_open_for(self._clock.now())

    @override
    def _try_enter(self) -> Window | None:
        local = self._local
        return local.counts if local.has_caught_up else None

    @override
    def _enter(self, target: Target) -> Waits[Window | _Probe]:
        yield from self._local.catch_up()
        while not self._stays_open_for():
            probe = _new_id()
            admit = partial(steps.admit, probe=probe, probes=self.probes, open_for=self.open_for)
            try:
                # The store has the last word: another worker may have taken the place, or by the
                # server's clock it may be a moment too soon, and worth asking again.
                if not (yield from self._local.take_and_confirm(admit, target)):
                    break
            except BaseException:
                self._settle(_Probe("", probe), None, target)
                raise
            if (circuit := self._local.circuit).has_probe(probe):
                return _Probe(circuit.era, probe)
        if (counts := self._local.counts) is not None:
            return counts
        seconds = self._stays_open_for()
        if seconds == math.inf:
            raise CircuitOpen(f"{self._title(target)} is held open until reset()")
        if seconds:
            raise CircuitOpen(f"{self._title(target)} is open for another {seconds:.3g} s", seconds)
        raise CircuitOpen(f"{self._title(target)} is half-open, and waiting for its probes")

    @override
    def _progress(self, ticket: Window | _Probe, target: Target) -> Window | _Probe:
        if isinstance(ticket, Window):
            return ticket
        self._settle(ticket, False, target)
        return self._local.counts or Window(self.window, self._clock.now())

    @override
    def _exit(
        self, ticket: Window | _Probe, target: Target, error: BaseException | None, result: Any
    ) -> None:
        failed = None
        try:
            if error is not None:
                failed = self._is_failure(error, target)
            elif (policy := target.policy) is None or policy.retry_on_result is None:
                failed = False
            else:
                failed = self._failure_on is None and bool(policy.retry_on_result(result))
        finally:
            if ticket is self._local.counts and failed is not None:
                with self._lock:
                    if (now := self._clock.now()) >= ticket.edge:
                        ticket.roll(now)
                    ticket.calls += 1
                    ticket.marked += failed
                    failing = ticket.marked and ticket.marked / ticket.calls >= self.failure_rate
                if failing and ticket.calls >= self.min_calls:
                    self._trip(ticket, target)
            elif type(ticket) is _Probe:
                self._settle(ticket, failed, target)

    def _is_failure(self, error: BaseException, target: Target) -> bool | None:
        """Judge an error, or give None if it says nothing about the backend."""
        parts = list(leaves(error)) if isinstance(error, ExceptionGroup) else [error]
        if (
            is_final(error)
            or all(map(_says_nothing, parts))
            or (target.is_async and hides_cancellation(error))
        ):
            return None
        if self._failure_on is not None:
            return self._failure_on.matches(error, attempt_number())
        return (
            is_transient(error)
            or any((status_of(link) or 0) >= 500 for link in underlying(error))
            or (
                target.policy is not None
                and target.policy._retry_on.matches(error, attempt_number())
            )
        )

    def _trip(self, counts: Window, target: Target) -> None:
        era = self._local.circuit.era
        if counts is self._local.counts:
            trip = partial(steps.trip, era=era, new_era=_new_id(), open_for=self.open_for)
            self._local.take(trip, target)

    def _settle(self, probe: _Probe, failed: bool | None, target: Target) -> None:
        outcome = partial(steps.settle, era=probe.era, probe=probe.id, failed=failed)
        self._local.take(partial(outcome, probes=self.probes, open_for=self.open_for), target)


def _says_nothing(error: BaseException) -> bool:
    return isinstance(error, Rejected) or (isinstance(error, AttemptTimeout) and error.by_deadline)


def _new_id() -> str:
    return os.urandom(8).hex()
