import gc
import json
import threading

import pytest

import anyretry
from anyretry import (
    AdaptiveBulkhead,
    AdaptiveRate,
    Bulkhead,
    CircuitBreaker,
    Hedge,
    PerKey,
    Policy,
    RateLimit,
    RetryBudget,
    Timeout,
)
from examples.servers import wait_until
from tests.support.processes import in_thread
from tests.support.ways import HTTPError, Script

NAME = 'Orders "é"\n'
IDLE = {"queued": 0, "paused_for": 0}


@pytest.mark.parametrize(
    ("cls", "args", "kind", "figures"),
    [
        (CircuitBreaker, (), "breaker", {"state": "closed"}),
        (RateLimit, (30, "1m"), "rate_limit", {"rate": 0.5} | IDLE),
        (Bulkhead, (3,), "bulkhead", {"in_flight": 0, "limit": 3, "queued": 0}),
        (Timeout, (1,), "timeout", {"abandoned": 0}),
        (Hedge, (1,), "hedge", {}),
        (AdaptiveRate, (), "adaptive_rate", {"rate": None} | IDLE),
        (AdaptiveBulkhead, (5, 5), "adaptive_bulkhead", {"in_flight": 0, "limit": 5, "queued": 0}),
        (PerKey, (str, Script([])), "per_key", {"keys": 0}),
        (RetryBudget, (), "budget", {"available": 15}),
    ],
)
def test_a_named_guard_is_listed_as_json_for_as_long_as_it_lives(cls, args, kind, figures):
    def listed():
        return [snapshot for snapshot in anyretry.snapshot() if snapshot["name"] in (NAME, None)]

    gc.collect()
    guard, unnamed = cls(*args, name=NAME), cls(*args)
    expected = {"kind": kind, "name": NAME} | figures
    assert json.loads(json.dumps(listed(), allow_nan=False)) == [guard.snapshot()] == [expected]
    assert unnamed.snapshot() == expected | {"name": None}
    del guard
    gc.collect()
    assert not listed()


def test_calls_in_flight_and_queued_are_counted():
    places, done = Bulkhead(2, max_wait=None), threading.Event()
    futures = [in_thread(places(done.wait)) for _ in range(5)]
    try:
        wait_until(lambda: (places.snapshot()["in_flight"], places.snapshot()["queued"]) == (2, 3))
    finally:
        done.set()
    assert all(future.result() for future in futures)
    assert (places.snapshot()["in_flight"], places.snapshot()["queued"]) == (0, 0)


def test_guards_in_trouble_still_give_plain_json_and_no_key(retry_clock):
    keys = PerKey(lambda key: key, lambda key: RateLimit(5))
    guards = [breaker := CircuitBreaker(), rate := AdaptiveRate(), keys]
    for _ in range(20):
        Policy(guards=guards).call(Script(HTTPError(429, retry_after="1"), "ok"), "hunter2")
    breaker.force_open()
    text = json.dumps([guard.snapshot() for guard in guards], allow_nan=False)
    state, pace, count = json.loads(text)
    assert (state["state"], count["keys"]) == ("open", 1)
    assert pace["rate"] == rate.rate > 0
    assert "hunter2" not in text
