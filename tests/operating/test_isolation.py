"""Whatever one test does to a guard in virtual time, the next finds it as good as new."""

from contextlib import suppress

import pytest

from anyretry import (
    AdaptiveBulkhead,
    AdaptiveRate,
    CircuitBreaker,
    PerKey,
    Policy,
    RateLimit,
    RetryBudget,
    scope,
)
from anyretry.testing import inject, virtual_time
from tests.support.processes import python
from tests.support.ways import HTTPError, Script


def policy_of(guard):
    return Policy(budget=guard) if isinstance(guard, RetryBudget) else Policy(guards=[guard])


def calls(count, max_time=None, **faults):
    def use(guard):
        with inject(**faults):
            for _ in range(count):
                with suppress(Exception), scope(max_time=max_time):
                    policy_of(guard).replace(base_delay=0, attempts=2).call(Script("ok"))

    return use


def learn_that_calls_are_slow(guard):
    calls(2, max_time=1000)(guard)  # Calls are timed once one has queued under a deadline.
    calls(20, max_time=1000, latency=100)(guard)


def per_key(build):
    return lambda: PerKey(lambda: "key", lambda key: build())


THROTTLED = calls(40, error=lambda: HTTPError(429, retry_after="1"))
CASES = {
    "a booked limit": (lambda: RateLimit(1, burst=3), calls(3)),
    "a pause": (lambda: RateLimit(100), lambda limit: limit.pause("1h")),
    "a hint": (lambda: RateLimit(100), THROTTLED),
    "timings": (lambda: RateLimit(1), learn_that_calls_are_slow),
    "failures": (lambda: CircuitBreaker(min_calls=9), calls(4, error=ConnectionError)),
    "an open circuit": (CircuitBreaker, calls(10, error=ConnectionError)),
    "a forced circuit": (CircuitBreaker, CircuitBreaker.force_open),
    "a spent budget": (RetryBudget, calls(40, error=ConnectionError)),
    "a learnt rate": (AdaptiveRate, THROTTLED),
    "a learnt limit": (AdaptiveBulkhead, calls(100, error=lambda: HTTPError(503), latency=1)),
    "a key's circuit": (per_key(CircuitBreaker), calls(10, error=ConnectionError)),
    "a key's pause": (per_key(lambda: RateLimit(9)), lambda keys: keys["key"].pause("1h")),
    "a key's timings": (per_key(lambda: RateLimit(1)), learn_that_calls_are_slow),
    "other keys": (per_key(CircuitBreaker), lambda keys: keys["other"]),
}


def behaviour(guard, clock):
    seen, start = [], clock.now()
    for _ in range(3):
        try:
            with scope(max_time=10):
                outcome = policy_of(guard).call(Script(ConnectionError, "ok"))
        except Exception as error:
            outcome = type(error)
        seen.append((outcome, round(clock.now() - start, 4), guard.snapshot()))
    return seen


@pytest.mark.parametrize(("make", "use"), CASES.values(), ids=CASES)
def test_nothing_carries_over_to_the_next_test(make, use):
    with virtual_time() as clock:
        as_new = behaviour(make(), clock)
    guard = make()
    with virtual_time() as clock:
        use(guard)
        assert behaviour(guard, clock) != as_new
        use(guard)
    assert guard.snapshot() == make().snapshot()
    with virtual_time() as clock:
        assert behaviour(guard, clock) == as_new


@pytest.mark.parametrize("case", [case for case in CASES if case != "other keys"])
def test_nothing_outlasts_a_reset(case, retry_clock):
    make, use = CASES[case]
    use(guard := make())
    guard.reset()
    assert behaviour(guard, retry_clock) == behaviour(make(), retry_clock)


def test_what_was_set_up_in_real_time_stays():
    keys = PerKey(str, lambda key: CircuitBreaker())
    keys["held"].force_open()
    with virtual_time():
        keys["held"].reset()
        keys["tuned"].update(probes=3)
    assert (keys["held"].state, keys["tuned"].probes) == ("open", 3)


def test_with_pytest_itself_and_guards_that_are_imported_late(tmp_path):
    (tmp_path / "app.py").write_text(
        "from anyretry import *\n"
        "breaker, limit = CircuitBreaker(min_calls=3), RateLimit(1, per='1h', burst=3)\n"
        "fetch = retrying(name='app', guards=[breaker, limit])(lambda: 'ok')\n"
    )
    (tmp_path / "test_app.py").write_text("""if True:
        import pytest
        from anyretry.testing import inject

        @pytest.mark.parametrize("turn", range(3))
        def test_outage(retry_clock, turn):
            import app
            with inject("app", error=ConnectionError), pytest.raises(ConnectionError):
                app.fetch()
            assert (retry_clock.sleeps, app.breaker.state) == ([0.2, 0.4], "open")
    """)
    assert "3 passed" in python("-m", "pytest", "-q", cwd=tmp_path)
