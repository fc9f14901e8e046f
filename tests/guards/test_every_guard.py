import copy
import math
import pickle
from concurrent.futures import wait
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
    retrying,
    scope,
)
from tests.support.processes import in_thread, script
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


@pytest.mark.parametrize(
    ("guard", "name", "value", "read_back"),
    [
        (CircuitBreaker(), "window", " 2 Min", 120),
        (RateLimit(1), "burst", 5, 5),
        (Bulkhead(1), "max_wait", "250ms", 0.25),
        (Timeout(1), "sync", "Abandon ", "abandon"),
        (Hedge(1), "extra", 2, 2),
        (PerKey(id, id), "max_keys", 5, 5),
        (RetryBudget(), "ratio", 0.5, 0.5),
    ],
    ids=lambda value: type(value).__name__,
)
def test_settings_are_read_only_but_can_be_updated(guard, name, value, read_back):
    with pytest.raises(AttributeError, match=rf"update\({name}="):
        setattr(guard, name, value)
    before = repr(guard)
    for bad, words in [({name: object()}, name), ({"name": "x"}, "name"), ({f"{name}s": 1}, name)]:
        with pytest.raises((TypeError, ValueError), match=words):
            guard.update(**{name: value} | bad)
    assert repr(guard) == before
    guard.update(**{name: value})
    assert getattr(guard, name) == getattr(pickle.loads(pickle.dumps(guard)), name) == read_back


def test_reset_forgets_what_is_booked_but_not_what_is_running():
    limit, bulkhead = RateLimit(1, per=3600, max_wait=0), Bulkhead(1)

    @limit
    @bulkhead
    def reset():
        limit.pause(60)
        limit.reset()
        bulkhead.reset()
        return bulkhead.in_flight

    assert [reset(), reset()] == [1, 1]


def test_a_repr_shows_no_functions_arguments():
    secret = partial(max, "hunter2")
    guards = [
        RateLimit(1, cost=secret),
        PerKey(secret, secret),
        CircuitBreaker(failure_on=[secret]),
    ]
    assert "hunter2" not in repr(Policy(guards=guards))


def test_predicates_run_once_for_each_attempt(call_way):
    errors, results = [], []
    policy = Policy(
        attempts=5,
        base_delay=0,
        retry_on=lambda error: errors.append(error) or True,
        retry_on_result=lambda result: results.append(result) or result == "busy",
        guards=[CircuitBreaker(), CircuitBreaker(), *[Hedge(60)] * call_way.runtime.is_async],
    )
    assert call_way.call(policy, Script("busy", KeyError, "busy", "ok")) == "ok"
    assert (len(errors), results) == (1, ["busy", "busy", "ok"])
    assert vars(errors[0]) == {}
    assert call_way.call(policy.replace(attempts=2), Script("busy")) == "busy"


def test_a_result_is_not_looked_into(runtime):
    class Lazy:
        status = property(lambda self: pytest.fail("a property was run"))

        def __getattr__(self, name):
            pytest.fail("a lazy object was loaded")

    breaker = CircuitBreaker(min_calls=1)
    assert type(runtime.call(breaker, lambda: Lazy())) is Lazy
    assert breaker.state == "closed"


def test_stacked_guards_report_to_the_policy_above_them(runtime):
    heard, bulkhead = [], Bulkhead(1)
    (breaker := CircuitBreaker()).force_open()
    on_top = retrying(guards=[bulkhead], on_event=heard.append)
    assert runtime.call(lambda fn: on_top(bulkhead(fn)), Script("ok")) == "ok"
    with pytest.raises(CircuitOpen):
        runtime.call(lambda fn: on_top(RateLimit(1)(breaker(fn))), Script("ok"))
    assert story(heard) == ["rejected"] * 2


def test_a_call_that_queued_says_for_how_long(way, retry_clock, events):
    policy = Policy(guards=[RateLimit(2, name="api")])
    for _ in range(2):
        way.call(policy, Script("ok"))
    assert [(e.kind, e.name, e.delay) for e in events] == [("waited", "api", pytest.approx(0.5))]


def test_guards_share_a_lock_only_with_those_that_they_are_used_with():
    first, second, third, unrelated = (Bulkhead(1) for _ in range(4))
    early = first(second(abs))
    assert [early(-1), third(second(abs))(-2)] == [1, 2]
    with third._joint.current().lock:
        assert in_thread(unrelated(abs), -3).result(10) == 3
        blocked = in_thread(early, -4)
        assert not wait([blocked], 0.05).done
    assert blocked.result(10) == 4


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
