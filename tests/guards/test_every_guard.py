import copy
import math
import pickle
from functools import partial

import pytest

from anyretry import (
    Aborted,
    AttemptTimeout,
    Bulkhead,
    CancelToken,
    CircuitBreaker,
    CircuitOpen,
    Hedge,
    PerKey,
    Policy,
    RateLimit,
    RateLimited,
    RetryBudget,
    Timeout,
    scope,
)
from tests.support.processes import script
from tests.support.ways import Script, story

GUARDS = [CircuitBreaker(), RateLimit(1e6), Bulkhead(2), Timeout(9, "abandon"), Hedge(1, name="h")]


@pytest.mark.parametrize(
    ("make", "name", "value"),
    [
        (CircuitBreaker, "failure_rate", 50),
        (CircuitBreaker, "failure_rate", 0),
        (CircuitBreaker, "min_calls", 0),
        (CircuitBreaker, "window", math.inf),
        (CircuitBreaker, "open_for", "soon"),
        (CircuitBreaker, "probes", 1.5),
        (CircuitBreaker, "failure_on", 5000),
        (partial(CircuitBreaker, name="db"), "store", "redis://:hunter2@127.0.0.1"),
        (RateLimit, "rate", 0),
        (partial(RateLimit, 1), "per", math.nan),
        (partial(RateLimit, 1), "burst", 0),
        (partial(RateLimit, 1), "max_wait", -1),
        (Bulkhead, "limit", True),
        (partial(Bulkhead, 1), "name", 7),
        (Timeout, "seconds", 0),
        (partial(Timeout, 1), "sync", "kill"),
        (Hedge, "after", None),
        (partial(Hedge, 1), "extra", 0),
        (CircuitBreaker, "slow_after", 0),
        (partial(RateLimit, 1), "cost", 5),
        (partial(RateLimit, 1), "actual_cost", "tokens"),
        (partial(Timeout, 1), "max_abandoned", 0),
        (partial(PerKey, id, id), "max_keys", 0),
        (RetryBudget, "ratio", -0.1),
    ],
)
def test_a_bad_setting_is_named(make, name, value):
    with pytest.raises((TypeError, ValueError), match=name) as caught:
        make(**{name: value})
    assert "hunter2" not in str(caught.value)


@pytest.mark.parametrize("guard", [*GUARDS, RetryBudget(0.1)], ids=repr)
def test_pickles_as_its_settings_and_is_shared_by_deepcopy(guard):
    assert repr(pickle.loads(pickle.dumps(guard))) == repr(guard)
    assert copy.deepcopy(guard) is guard


def test_a_pickled_guard_has_fresh_state_and_errors_keep_theirs():
    (breaker := CircuitBreaker()).force_open()
    assert pickle.loads(pickle.dumps(Policy(guards=[breaker]))).guards[0].state == "closed"
    error = pickle.loads(pickle.dumps(RateLimited("slow down", 2.5)))
    assert (type(error), str(error), error.retry_after) == (RateLimited, "slow down", 2.5)
    assert type(pickle.loads(pickle.dumps(AttemptTimeout("late")))) is AttemptTimeout


@pytest.mark.parametrize("guard", GUARDS, ids=repr)
def test_a_cancelled_scope_stops_a_guarded_call(loop, guard):
    (token := CancelToken()).cancel()
    with scope(cancel=token), pytest.raises(Aborted):
        loop.call(guard, Script("ok"))


def test_an_open_circuit_costs_the_others_nothing_and_reports_to_the_policy(way):
    heard, bulkhead, breaker = [], Bulkhead(1), CircuitBreaker(name="db")
    limit = RateLimit(1, per=3600, max_wait=0)
    breaker.force_open()
    with pytest.raises(CircuitOpen):
        way.call(Policy(guards=[bulkhead, breaker, limit], on_event=heard.append), Script("ok"))
    assert (story(heard), heard[0].name, bulkhead.in_flight) == (["rejected"] * 2, "db", 0)
    assert limit(Script("unspent"))() == "unspent"


def test_guards_work_after_a_fork():
    printed = script("""
        import os, signal, threading, time
        from anyretry import *

        guards = [Timeout(5, "abandon"), CircuitBreaker(), RateLimit(1e6), Bulkhead(1)]
        budget, bulkhead = RetryBudget(), guards[-1]
        token, inside = CancelToken(), threading.Event()
        policy = Policy(guards=guards, budget=budget)
        policy.call(id, 1)

        @bulkhead
        def hog():
            for owner in *guards, budget:
                owner._joint.current().lock.acquire()
            inside.set()
            time.sleep(60)
        threading.Thread(target=hog, daemon=True).start()
        inside.wait()
        token.cancel_after(0.2)
        if not os.fork():
            signal.alarm(20)
            while not token.cancelled:
                time.sleep(0.01)
            print(policy.call(lambda: bulkhead.in_flight), bulkhead.in_flight, flush=True)
            os._exit(0)
        os.wait()
    """)
    assert printed == "1 0\n"
