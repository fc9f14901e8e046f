import math
import os
from contextvars import ContextVar
from functools import partial
from typing import Any, Literal, NamedTuple

from typing_extensions import override

from anyretry._admission.call import Call
from anyretry._admission.contract import ASK_THE_STORE, title
from anyretry._admission.guard import Gate
from anyretry._admission.outcome import is_response
from anyretry._admission.stateful import Setting, clock_setting
from anyretry._admission.waits import Waits
from anyretry._classify.http import is_transient_response, status_of
from anyretry._classify.judge import is_throttled, is_transient
from anyretry._classify.matcher import Conditions, Matcher
from anyretry._errors import CircuitOpen, underlying
from anyretry._guards.breaker import circuit as steps
from anyretry._guards.breaker.hangs import Hangs
from anyretry._guards.breaker.replica import LocalCircuit, Step
from anyretry._guards.breaker.shared import SharedCircuit
from anyretry._guards.breaker.window import Window
from anyretry._guards.store import NO_TIME, Store, check_store, store_setting
from anyretry._scopes.scope import attempt_number
from anyretry._values import checks
from anyretry._values.checks import Duration
from anyretry._waiting.clock import Clock

_DEEPEST_PROBE = 4
_probes_here: ContextVar[tuple[str, ...]] = ContextVar("anyretry.probes", default=())


class _Probe(NamedTuple):
    era: str
    id: str


def _conditions(name: str, value: Any) -> Any:
    Matcher(name, value)
    return value


_span = partial(checks.seconds, zero=False)


class CircuitBreaker(Gate):
    """Stops calling a backend that is failing, and lets a few probes find out when it is back.

    :param failure_rate: The share of failures, from 0 to 1, at which it opens.
    :param min_calls: Calls that must have ended in the window before it may open. It also opens
        on this many failures in a row, however far apart, if the window holds no success.
    :param window: How many seconds back it counts.
    :param open_for: Seconds for which it raises :class:`CircuitOpen` before probing.
    :param probes: Trial calls, all of which must succeed for it to close.
    :param failure_on: What counts as a failure, given like ``retry_on``. By default: a transient
        error, an HTTP 5xx, or an error or result that the policy retries.
    :param slow_after: A call that runs longer than this is a failure, whatever its outcome.
    :param name: Its label in errors and events, and its key in a store.
    :param clock: A :class:`~anyretry.testing.VirtualClock`, for tests.
    :param store: A :class:`~anyretry.redis.RedisStore`, to share the circuit with other workers.
    """

    kind = "breaker"
    holds_place = False
    failure_rate = Setting[float](partial(checks.share, zero=False))
    min_calls = Setting[int](checks.count)
    window = Setting[float](_span)
    open_for = Setting[float](_span)
    probes = Setting[int](checks.count)
    failure_on = Setting[Conditions | None](_conditions, optional=True)
    slow_after = Setting[float | None](_span, optional=True)
    clock = clock_setting()
    store = store_setting()

    def __init__(
        self,
        failure_rate: float = 0.5,
        min_calls: int = 10,
        window: Duration = 30,
        open_for: Duration = 10,
        probes: int = 1,
        failure_on: Conditions | None = None,
        *,
        slow_after: Duration | None = None,
        name: str | None = None,
        clock: Clock | None = None,
        store: Store | None = None,
    ) -> None:
        check_store(store, name, clock)
        # For each call, when it started, and its probe or the window that its outcome belongs in.
        # A change of state discards the window, and with it any outcome that comes late.
        self._running: dict[Call, tuple[float, Window | _Probe | None]] = {}
        self._real_circuit = steps.Circuit()
        super().__init__(
            failure_rate=failure_rate,
            min_calls=min_calls,
            window=window,
            open_for=open_for,
            probes=probes,
            failure_on=failure_on,
            slow_after=slow_after,
            name=name,
            clock=clock,
            store=store,
        )
        self._shared: SharedCircuit | None = None
        if store is not None and name is not None:
            self._shared = SharedCircuit(name, self.window, self._clock, self.changed, store)
        self._local = self._shared or LocalCircuit(name, self.window, self._clock, self.changed)

    @property
    def state(self) -> Literal["closed", "open", "half_open"]:
        """``"closed"``, ``"open"`` or ``"half_open"``."""
        if self._shared:
            self._shared.must_wait(None)  # Which has it read again, if it may be out of date.
        circuit = self._local.circuit
        if circuit.open_until is None:
            return "closed"
        return "open" if circuit.stays_open_for(self._clock.now()) else "half_open"

    def force_open(self) -> None:
        """Open the circuit, and hold it open until :meth:`reset`."""
        self._local.take(partial(steps.force_open, new_era=_new_id()))

    @override
    def reset(self) -> None:
        """Close the circuit, and forget the calls that it has counted."""
        super().reset()
        self._local.take(partial(steps.reset, new_era=_new_id()))

    @override
    def snapshot(self) -> dict[str, Any]:
        return super().snapshot() | {"state": self.state}

    @override
    def configure(self) -> None:
        failure_on = self.failure_on
        self._failure_on = None if failure_on is None else Matcher("failure_on", failure_on)
        self._slow_after = self.slow_after or math.inf
        if hasattr(self, "_local"):  # Not while it is being built.
            self._local.resize(self.window)

    @override
    def forget(self) -> None:
        self._hangs = Hangs()
        self._nests = False

    @override
    def delay(self, call: Call, now: float) -> float:
        local = self._local
        if local.counts is not None and local.has_caught_up:
            return 0.0
        if (shared := self._shared) and shared.must_wait(call):
            return ASK_THE_STORE
        if local.counts is not None:
            return 0.0
        circuit, probe = local.circuit, call.notes.get((self, "probe"))
        if seconds := circuit.stays_open_for(now):
            if seconds == math.inf:
                raise CircuitOpen(f"{title(self, call.target)} is held open until reset()")
            message = f"{title(self, call.target)} is open for another {seconds:.3g} s"
            raise CircuitOpen(message, seconds)
        if (probe is not None and circuit.has_probe(probe)) or self._is_inside_a_probe():
            return 0.0
        if call.is_copy or self._admit("")(circuit, now) is circuit:
            raise CircuitOpen(
                f"{title(self, call.target)} is half-open, and waiting for its probes"
            )
        return 0.0 if shared is None or shared.is_alone else ASK_THE_STORE

    @override
    def _fetch(self, call: Call) -> Waits[None]:
        shared = self._shared
        assert shared is not None
        has_place = shared.circuit.has_probe(call.notes.get((self, "probe"), ""))
        if shared.counts is None and not has_place and not shared.must_wait(call):
            # The store has the last word: another worker may have taken the place, or by the
            # server's clock it may be a moment too soon, and worth asking again.
            probe = call.notes[self, "probe"] = _new_id()
            call.cleanups += (partial(self._settle, _Probe("", probe), None, None),)
            shared.take_on_approval(self._admit(probe), call)
        yield from shared.wait(call)

    @override
    def take(self, call: Call, now: float) -> None:
        local = self._local
        if (counts := local.counts) is not None:
            self._running[call] = now, counts
            return
        if self._is_inside_a_probe():
            return
        probe = _Probe(local.circuit.era, call.notes.get((self, "probe")) or _new_id())
        _probes_here.set((*_probes_here.get()[-_DEEPEST_PROBE:], probe.id))
        self._running[call] = now, probe
        local.take(self._admit(probe.id), call)

    def _is_inside_a_probe(self) -> bool:
        return self._nests and any(map(self._local.circuit.has_probe, _probes_here.get()))

    @override
    def judge(self, call: Call) -> None:
        if isinstance(call.error, CircuitOpen) and self._local.counts is None:
            # A probe may have called through this same breaker. Unless such calls count as part of
            # it from now on, no probe could ever pass.
            self._nests = True
        if call.outcome in ("error", "throttled"):
            call.notes[self] = self._is_failure(call)

    def _is_failure(self, call: Call) -> bool | None:
        """Judge an error or an unwanted result, or give None if it says nothing of the backend."""
        error, result, failure_on = call.error, call.result, self._failure_on
        if error is not None:
            statuses = {status_of(link) or 0 for link in underlying(error)}
        else:
            statuses = {is_response(result) and (status_of(result) or 0)}
        if failure_on is not None and statuses & failure_on.statuses:
            return True
        if call.outcome == "throttled":
            return (failure_on is not None and failure_on.lists(is_throttled)) or None
        if failure_on is not None:
            if error is not None:
                return failure_on.matches(error, attempt_number())
            return (
                any(statuses) and failure_on.lists(is_transient) and is_transient_response(result)
            )
        if call.match is not None or call.is_unwanted or max(statuses) >= 500:
            return True
        return is_transient_response(result) if error is None else is_transient(error)

    @override
    def release(self, call: Call, now: float) -> None:
        started, ticket = self._running.pop(call, (now, None))
        if ticket is None:
            return
        failed: bool | None
        if call.outcome == "ok":
            failed = False
            self._hangs.usual.add(now - started)
            self._hangs.last_success = now
        elif call.outcome == "cut_off":
            failed = self._hangs.is_failure(started, now, self._memory()) or None
        else:
            failed = call.notes.get(self)
        if now - started > self._slow_after:
            failed = True

        if ticket is self._local.counts:
            if failed is not None and ticket.count(failed, now):
                self._consider(ticket, call)
        elif type(ticket) is _Probe:
            self._settle(ticket, failed, call)

    def _consider(self, counts: Window, call: Call) -> None:
        """Open the circuit if the calls that have been counted call for it."""
        is_failing = counts.calls >= self.min_calls and (
            counts.failures / counts.calls >= self.failure_rate
        )
        # With successes in the window, a run of failures is only a blip in heavy traffic.
        is_dead = counts.streak >= self.min_calls and counts.failures == counts.calls
        if is_failing or is_dead:
            era = self._local.circuit.era
            trip = partial(steps.trip, era=era, new_era=_new_id(), open_for=self.open_for)
            self._local.take(trip, call)

    def _admit(self, probe: str) -> Step:
        return partial(steps.admit, probe=probe, probes=self.probes, open_for=self.open_for)

    def _settle(self, probe: _Probe, failed: bool | None, call: Call | None) -> None:
        outcome = partial(steps.settle, era=probe.era, probe=probe.id, failed=failed)
        self._local.take(partial(outcome, probes=self.probes, open_for=self.open_for), call)

    def _memory(self) -> float:
        """Give the longest gap between hung calls that are taken for one outage."""
        return self.window + self.open_for

    @override
    def refusal(self, call: Call, seconds: float | None) -> CircuitOpen:
        return CircuitOpen(f"{title(self, call.target)} {NO_TIME}")

    @override
    def is_idle(self, now: float) -> bool:
        counts = self._local.counts
        if counts is None or self._running:
            return False
        return counts.is_clear(now) and self._hangs.is_idle(now, self._memory())

    @override
    def _stays_open_for(self) -> float:
        return self._local.circuit.stays_open_for(self._clock.now())

    @override
    def _sees_every_call(self) -> bool:
        return False

    @override
    def _time_changed(self, virtual: bool) -> None:
        super()._time_changed(virtual)
        if virtual:
            self._real_circuit = self._local.circuit
        else:
            self._local.restore(self._real_circuit)

    @override
    def _after_fork(self) -> None:
        super()._after_fork()
        self._running = {}


def _new_id() -> str:
    return os.urandom(8).hex()
