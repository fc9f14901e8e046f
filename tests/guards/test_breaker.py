import queue
import threading
from contextlib import suppress
from types import SimpleNamespace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from anyretry import (
    Aborted,
    BulkheadFull,
    CircuitBreaker,
    CircuitOpen,
    Policy,
    Rejected,
    add_listener,
    is_transient,
    retrying,
)
from anyretry.testing import VirtualClock
from examples.servers import wait_until
from tests.support.processes import in_thread
from tests.support.ways import HTTPError, Response, Script, story


@pytest.fixture
def clock():
    return VirtualClock()


def start_call(breaker):
    """Begin a guarded call, and give a function that ends it, with an error or without."""

    entered, outcomes = threading.Event(), queue.Queue()

    @breaker
    def call():
        entered.set()
        if error := outcomes.get(timeout=20):
            raise error

    def end(error=None):
        outcomes.put(error)
        assert future.exception(20) is error

    future = in_thread(call)
    wait_until(lambda: entered.is_set() or future.done())
    if future.done():
        future.result()
    return end


def half_open(clock, **settings):
    breaker = CircuitBreaker(min_calls=1, clock=clock, **settings)
    start_call(breaker)(ConnectionError())
    clock.advance(10)
    assert breaker.state == "half_open"
    return breaker


def test_opens_probes_and_closes(way, clock, events, caplog):
    breaker = CircuitBreaker(min_calls=4, clock=clock, name="db")
    policy = Policy(attempts=1, guards=[breaker])
    work = Script(ConnectionError, ConnectionError, "ok")
    for _ in range(4):
        assert breaker.state == "closed"
        with suppress(ConnectionError):
            way.call(policy, work)
    clock.advance(4)
    with pytest.raises(CircuitOpen, match="'db' is open for another 6 s") as caught:
        way.call(policy, work)
    assert (caught.value.retry_after, work.calls) == (6, 4)
    clock.advance(6)
    assert way.call(policy, work) == "ok"
    changes = [(e.name, e.reason) for e in events if e.kind == "state_change"]
    assert changes == [("db", "open"), ("db", "half_open"), ("db", "closed")]
    assert [record.message for record in caplog.records] == ["db: the circuit is now open"]


@pytest.mark.parametrize(
    ("settings", "failure_on", "outcome", "state"),
    [
        ({}, None, TimeoutError, "open"),
        ({}, None, HTTPError(500), "open"),
        ({}, None, ExceptionGroup("", [HTTPError(500)]), "open"),
        ({}, None, HTTPError(404), "closed"),
        ({}, None, KeyError, "closed"),
        ({"retry_on": KeyError}, None, KeyError, "open"),
        ({"retry_on_result": bool}, None, "busy", "open"),
        ({}, None, HTTPError(429), "closed"),
        ({}, Exception, HTTPError(429), "closed"),
        ({}, 429, HTTPError(429), "open"),
        ({}, None, Response(500), "open"),
        ({}, None, Response(408), "open"),
        ({}, None, Response(404), "closed"),
        ({"retry_on_result": bool}, None, Response(429), "closed"),
        ({}, None, SimpleNamespace(status_code=500, url="a row about a request"), "closed"),
        ({}, 404, Response(404), "open"),
        ({}, is_transient, Response(503), "open"),
        ({}, KeyError, Response(503), "closed"),
        ({}, KeyError, KeyError, "open"),
        ({}, KeyError, TimeoutError, "closed"),
    ],
)
def test_what_counts_as_a_failure(runtime, settings, failure_on, outcome, state):
    breaker = CircuitBreaker(min_calls=1, failure_on=failure_on)
    with suppress(Exception):
        runtime.call(retrying(attempts=1, guards=[breaker], **settings), Script(outcome))
    assert breaker.state == state


@pytest.mark.parametrize("outcome", ["ok", KeyError, HTTPError(429)])
@pytest.mark.parametrize(("seconds", "state"), [(1.9, "closed"), (2.1, "open")])
def test_a_slow_call_is_a_failure_whatever_its_outcome(runtime, clock, outcome, seconds, state):
    breaker = CircuitBreaker(min_calls=1, slow_after="2s", clock=clock)
    with suppress(KeyError, HTTPError):
        runtime.call(breaker, lambda: clock.advance(seconds) or Script(outcome)())
    assert breaker.state == state


def test_a_blip_in_heavy_traffic_does_not_open_it(clock):
    breaker = CircuitBreaker(clock=clock)
    call = breaker(Script(*["ok"] * 100, ConnectionError))
    for _ in range(150):
        with suppress(ConnectionError):
            call()
    assert breaker.state == "closed"


@pytest.mark.parametrize("named", [CircuitOpen, Rejected])
def test_a_policy_that_names_it_waits_for_the_circuit_that_it_opened(way, retry_clock, named):
    policy = Policy(
        attempts=2, retry_on=(is_transient, named), guards=[CircuitBreaker(min_calls=1)]
    )
    assert way.call(policy, Script(ConnectionError, "ok")) == "ok"
    assert retry_clock.sleeps == pytest.approx([10.2])


@pytest.mark.parametrize(("window", "state"), [(30, "closed"), (300, "open")])
def test_a_new_window_applies_at_once(clock, window, state):
    breaker = CircuitBreaker(min_calls=2, clock=clock)
    breaker.update(window=window)
    start_call(breaker)(ConnectionError())
    clock.advance(100)
    start_call(breaker)()
    assert breaker.state == state


def test_calls_are_not_serialised():
    meet = CircuitBreaker()(threading.Barrier(3, timeout=10).wait)
    assert {call.result() for call in [in_thread(meet) for _ in range(3)]} == {0, 1, 2}


def test_half_open_admits_only_its_probes_and_needs_them_all(clock):
    breaker = half_open(clock, probes=2)
    first, second = start_call(breaker), start_call(breaker)
    first()
    with pytest.raises(CircuitOpen, match="half-open"):
        start_call(breaker)
    second(ConnectionError())
    assert breaker.state == "open"


@pytest.mark.parametrize(
    "error",
    [KeyboardInterrupt(), Aborted(), BulkheadFull(), ExceptionGroup("", [BulkheadFull()])],
    ids=repr,
)
def test_a_cancelled_or_rejected_probe_frees_its_place_with_no_verdict(clock, error):
    breaker = half_open(clock)
    start_call(breaker)(error)
    assert breaker.state == "half_open"
    start_call(breaker)()
    assert breaker.state == "closed"


def test_late_outcomes_are_ignored(clock):
    breaker = CircuitBreaker(min_calls=1, clock=clock)
    late_success, late_failure = start_call(breaker), start_call(breaker)
    start_call(breaker)(ConnectionError())
    clock.advance(10)
    late_success()
    assert breaker.state == "half_open"
    hung_probe = start_call(breaker)
    clock.advance(10)
    start_call(breaker)()
    late_failure(ConnectionError())
    hung_probe(ConnectionError())
    assert breaker.state == "closed"


def test_a_probe_slower_than_open_for_can_still_close_it(clock):
    breaker = half_open(clock)
    slow = start_call(breaker)
    clock.advance(15)
    next_probe = start_call(breaker)
    slow()
    assert breaker.state == "closed"
    next_probe()


def test_force_open_holds_until_reset(clock):
    breaker = CircuitBreaker(clock=clock)
    breaker.force_open()
    clock.advance(1e6)
    with pytest.raises(CircuitOpen, match="reset") as caught:
        breaker(id)(1)
    assert caught.value.retry_after is None
    breaker.reset()
    assert breaker(abs)(-1) == 1


def test_a_listener_can_use_the_breaker_and_can_raise(clock):
    breaker = CircuitBreaker(min_calls=1, clock=clock)
    seen = []
    remove = add_listener(lambda event: seen.append(in_thread(breaker.reset).result(10)) or 1 / 0)
    start_call(breaker)(ConnectionError())
    remove()
    assert (len(seen), breaker.state) == (2, "closed")


def test_a_failure_on_that_raises_frees_the_probe(clock):
    breaker = half_open(clock, failure_on=lambda error: {ConnectionError: True}[type(error)])
    with pytest.raises(KeyError):
        breaker(Script(OSError))()
    assert breaker(Script("ok"))() == "ok"


def test_a_named_rejection_is_retried_when_the_circuit_is_due(call_way, retry_clock, events):
    breaker = CircuitBreaker(min_calls=1, open_for=2)
    start_call(breaker)(ConnectionError())
    assert call_way.call(Policy(retry_on=Rejected, guards=[breaker]), Script("ok")) == "ok"
    assert retry_clock.sleeps == pytest.approx([2.2])
    assert story(events) == ["open", "rejected", "retry", "half_open", "closed", "recovered"]


def test_a_stream_has_succeeded_at_its_first_item(runtime, clock):
    breaker = half_open(clock)

    def rows():
        yield breaker.state
        yield breaker.state
        raise ConnectionError

    got = []
    with pytest.raises(ConnectionError):
        runtime.drain(breaker(runtime.generator(rows))(), got)
    assert (got, breaker.state) == (["half_open", "closed"], "closed")


class Model:
    """The documented behaviour, keeping every outcome. Time is in whole tenths of the window."""

    def __init__(self, min_calls, probes):
        self.min_calls, self.probes = min_calls, probes
        self.now, self.ended, self.open_until, self.passed = 0, [], None, 0

    @property
    def state(self):
        if self.open_until is None:
            return "closed"
        return "open" if self.now < self.open_until else "half_open"

    def call(self, fails):
        if self.state == "closed":
            self.ended.append((self.now, fails))
            recent = [failed for then, failed in self.ended if self.now - then < 10]
            run = [failed for _, failed in self.ended[-self.min_calls :]]
            is_dead = sum(run) == self.min_calls and all(recent)
            if is_dead or (len(recent) >= self.min_calls and 2 * sum(recent) >= len(recent)):
                self.open_until, self.passed = self.now + 3, 0
        elif self.state == "half_open":
            self.passed += 1
            if fails:
                self.open_until, self.passed = self.now + 3, 0
            elif self.passed == self.probes:
                self.open_until, self.ended = None, []


@given(
    st.integers(1, 6),
    st.integers(1, 3),
    st.lists(st.tuples(st.sampled_from([0, 0, 1, 1, 2, 3, 9, 10]), st.booleans()), min_size=30),
)
def test_against_a_model(min_calls, probes, steps):
    clock, model = VirtualClock(), Model(min_calls, probes)
    breaker = CircuitBreaker(0.5, min_calls, 10, 3, probes, clock=clock)
    for seconds, fails in steps:
        clock.advance(seconds)
        model.now += seconds
        work = Script(ConnectionError if fails else "ok")
        with suppress(ConnectionError, CircuitOpen):
            breaker(work)()
        assert work.calls == (model.state != "open")
        model.call(fails)
        assert breaker.state == model.state
