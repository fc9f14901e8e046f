"""Each kind of error on its own terms."""

import copy
import pickle
import sqlite3
from contextlib import closing, suppress
from dataclasses import FrozenInstanceError

import httpx
import pytest
from hypothesis import given
from hypothesis import strategies as st

from anyretry import (
    CircuitBreaker,
    CircuitOpen,
    Policy,
    RateLimit,
    Rejected,
    Rule,
    attempt_number,
    is_safe_to_repeat,
    is_transient,
    retrying,
)
from anyretry.testing import VirtualClock
from tests.support.ways import HTTPError, Response, Script, story

pytestmark = pytest.mark.usefixtures("retry_clock")

API = Policy(
    base_delay=0.1,
    rules=[Rule(429, attempts=10, base_delay=1, max_delay=60), Rule(401, attempts=2, base_delay=0)],
)


@pytest.mark.parametrize(
    ("status", "sleeps"),
    [(429, [1, 2, 4, 8, 16, 32, 60, 60, 60]), (503, [0.1, 0.2]), (401, [0]), (404, [])],
)
def test_each_status_gets_its_own_tries(way, retry_clock, status, sleeps):
    work = Script(HTTPError(status))
    with pytest.raises(HTTPError):
        way.call(API, work)
    assert (work.calls, retry_clock.sleeps) == (len(sleeps) + 1, sleeps)


def test_each_rule_counts_its_own_failures(way, retry_clock):
    work = Script(*map(HTTPError, [429, 503, 429, 401, 503, 429]), attempt_number)
    assert way.call(API, work) == 7
    assert retry_clock.sleeps == [1, 0.1, 2, 0, 0.2, 4]


@given(st.lists(st.sampled_from([KeyError, IndexError, OSError]), min_size=12, max_size=12))
def test_a_call_ends_at_the_first_limit_reached(errors):
    limits, bases = (
        {KeyError: 2, IndexError: 5, OSError: 4},
        {KeyError: 3, IndexError: 5, OSError: 7},
    )
    rules = [
        Rule(cls, attempts=limits[cls], base_delay=bases[cls]) for cls in (KeyError, IndexError)
    ]
    clock = VirtualClock()
    policy = Policy(
        retry_on=OSError, attempts=4, base_delay=7, max_delay=None, rules=rules, clock=clock
    )
    expected = []
    for done, cls in enumerate(errors, 1):
        if (failures := errors[:done].count(cls)) == limits[cls]:
            break
        expected.append(bases[cls] * 2 ** (failures - 1))
    with pytest.raises(cls):
        policy.call(Script(*errors))
    assert clock.sleeps == expected


def test_the_first_rule_that_matches_governs(way):
    work = Script(ConnectionResetError)
    policy = Policy(rules=[Rule(ConnectionResetError, attempts=1), Rule(OSError, attempts=9)])
    with pytest.raises(ConnectionResetError):
        way.call(policy, work)
    assert work.calls == 1


def test_a_rule_takes_what_it_leaves_out_from_the_policy(retry_clock):
    policy = Policy(rules=[Rule(KeyError)]).replace(attempts=4, base_delay=1, multiplier=1.5)
    with pytest.raises(KeyError):
        policy.call(Script(KeyError))
    assert retry_clock.sleeps == [1, 1.5, 2.25]


def test_a_rules_cap_binds_the_policys_delays(retry_clock):
    policy = Policy(base_delay=3, min_delay=2, rules=[Rule(KeyError, max_delay=1)])
    policy.call(Script(KeyError, ConnectionError, "ok"))
    assert retry_clock.sleeps == [1, 3]


def test_a_result_is_the_policys_to_count(call_way, retry_clock):
    work = Script(HTTPError(429), Response(429))
    assert call_way.call(API.replace(retry_on_result=bool), work).status_code == 429
    assert retry_clock.sleeps == [1, 0.1, 0.2]


def test_a_rules_hook_stands_in_for_the_policys(way):
    ran = []
    policy = Policy(
        before_retry=lambda event: ran.append("reconnect"),
        rules=[Rule(401, before_retry=lambda event: ran.append("log in")), Rule(429)],
    )
    way.call(policy, Script(HTTPError(401), HTTPError(429), ConnectionError, "ok"))
    assert ran == ["log in", "reconnect", "reconnect"]


def test_a_rules_async_hook_needs_an_async_call():
    async def log_in(event): ...

    with pytest.raises(TypeError, match="before_retry is async"):
        retrying(rules=[Rule(401, before_retry=log_in)])(lambda: None)


@pytest.mark.parametrize("guarded", [False, True])
def test_no_predicate_runs_twice(way, guarded):
    asked = []
    policy = Policy(
        rules=[Rule(lambda error: asked.append("no")), Rule(lambda error: not asked.append("yes"))],
        retry_on=lambda error: asked.append("never"),
        guards=[CircuitBreaker(), RateLimit(1000, burst=9)] if guarded else [],
    )
    way.call(policy, Script(KeyError, "ok"))
    assert asked == ["no", "yes"]


def test_a_rule_has_its_own_patience_with_hints(way, events, retry_clock):
    policy = Policy(base_delay=0, rules=[Rule(429, max_hint=600)])
    with pytest.raises(HTTPError):
        way.call(
            policy, Script(HTTPError(429, retry_after="300"), HTTPError(503, retry_after="300"))
        )
    assert (story(events), retry_clock.sleeps) == (["retry", "hint_too_long"], [300])


@pytest.mark.parametrize(("max_hint", "pause"), [(5, 5), (600, 300)])
def test_a_rules_max_hint_bounds_the_pause(retry_clock, max_hint, pause):
    limit = RateLimit(1000, burst=10)
    policy = Policy(guards=[limit], rules=[Rule(429, attempts=1, max_hint=max_hint)])
    with pytest.raises(HTTPError):
        policy.call(Script(HTTPError(429, retry_after="300")))
    assert policy.call(retry_clock.now) == pytest.approx(pause, abs=0.1)


@pytest.mark.parametrize("named", [CircuitOpen, Rejected])
def test_a_rule_that_names_the_circuits_error_waits_for_it(call_way, retry_clock, named):
    breaker = CircuitBreaker(min_calls=1, open_for=100)
    policy = Policy(guards=[breaker], rules=[Rule(named, max_hint=200)])
    assert call_way.call(policy, Script(ConnectionError, "ok")) == "ok"
    assert 100 <= retry_clock.now() <= 130


def test_a_rule_that_never_retries_the_circuits_error_does_not_wait(events):
    breaker = CircuitBreaker(min_calls=1, open_for=10)
    with pytest.raises(ConnectionError):
        Policy(guards=[breaker], rules=[Rule(CircuitOpen, attempts=1)]).call(
            Script(ConnectionError)
        )
    assert story(events)[-1] == "circuit_open"


@pytest.mark.parametrize(("on", "calls"), [(is_transient, 1), (502, 5), (httpx.HTTPError, 5)])
def test_only_the_users_own_word_resends_a_write(on, calls):
    response = httpx.Response(502, request=httpx.Request("POST", "http://127.0.0.1/"))
    work = Script(response.raise_for_status)
    with pytest.raises(httpx.HTTPStatusError):
        Policy(rules=[Rule(on, attempts=5)]).call(work)
    assert work.calls == calls


@pytest.mark.parametrize(
    ("hooked", "reason"), [(sqlite3.Error, "exhausted"), (401, "open_transaction")]
)
def test_only_the_governing_hook_can_roll_back(events, hooked, reason):
    def write(db):
        db.execute("insert into t values (1)")
        db.execute("nonsense")

    with closing(sqlite3.connect(":memory:")) as db, suppress(sqlite3.Error):
        db.execute("create table t (n)")
        rule = Rule(hooked, before_retry=lambda event: db.rollback())
        Policy(retry_on=sqlite3.Error, rules=[rule]).call(write, db)
    assert story(events)[-1] == reason


def test_a_stream_that_progresses_starts_every_count_again(runtime):
    def rows(after=0):
        yield after + 1
        if after < 4:
            raise KeyError

    decorate = retrying(rules=[Rule(KeyError, attempts=2)], resume=lambda last: {"after": last})
    assert runtime.drain(decorate(runtime.generator(rows))()) == [1, 2, 3, 4, 5]


def test_a_rule_is_a_value():
    assert pickle.loads(pickle.dumps(API)) == copy.deepcopy(API) == API
    assert len({Rule([KeyError], attempts=2), Rule((KeyError,), attempts=2), Rule(KeyError)}) == 2
    assert repr(Rule(429, attempts=2, jitter="1s")) == "Rule(429, attempts=2, jitter=1.0)"
    with pytest.raises(FrozenInstanceError):
        API.rules[0].on = 500


@pytest.mark.parametrize(
    ("build", "error", "message"),
    [
        (lambda: Rule("429"), TypeError, "HTTP status"),
        (lambda: Rule(42), ValueError, "100 to 599"),
        (lambda: Rule(429, attempts=0), ValueError, "attempts"),
        (lambda: Rule(429, atempts=2), TypeError, "did you mean attempts"),
        (lambda: Rule(429, max_tries=2), TypeError, "use attempts"),
        (lambda: Rule(429, max_time=2), TypeError, "give that to the Policy"),
        (lambda: Rule(429, before_retry=lambda: 1), TypeError, r"before_retry\(event\)"),
        (lambda: Rule(429, base_delay=2, max_delay=1), ValueError, "above max_delay"),
        (lambda: Policy(rules=[Rule(429, base_delay=9)]), ValueError, r"in Rule\(429.*max_delay"),
        (lambda: Policy(rules=Rule(429)), TypeError, "must be a list"),
        (lambda: Policy(rules=[429]), TypeError, "such as Rule"),
        (lambda: retrying(Rule(429)), TypeError, "rules="),
    ],
)
def test_a_mistake_is_refused_at_once(build, error, message):
    with pytest.raises(error, match=message):
        build()


def test_an_error_that_a_rule_shuts_out_does_not_open_the_circuit():
    breaker = CircuitBreaker(min_calls=1)
    rules = [Rule((KeyError, 503), attempts=1)]
    policy = Policy(retry_on=Exception, rules=rules, guards=[breaker])
    for error, state in (KeyError(), "closed"), (HTTPError(503), "open"):
        breaker.reset()
        with pytest.raises(type(error)):
            policy.call(Script(error))
        assert breaker.state == state


@pytest.mark.parametrize(
    ("members", "calls"),
    [
        ([KeyError(), KeyError()], 5),
        ([KeyError(), IndexError()], 4),
        ([KeyError(), ConnectionError()], 3),
        ([ConnectionResetError(), ConnectionError()], 1),
        ([KeyError(), ValueError()], 1),
    ],
)
def test_a_group_goes_by_its_strictest_member(members, calls):
    limits = {KeyError: 5, IndexError: 4, ConnectionResetError: 1}
    work = Script(ExceptionGroup("tasks", members))
    with pytest.raises(ExceptionGroup):
        Policy(rules=[Rule(cls, attempts=n) for cls, n in limits.items()]).call(work)
    assert work.calls == calls


@pytest.mark.parametrize(("rules", "is_safe"), [([], True), ([Rule(KeyError)], False)])
def test_a_failure_after_a_rules_retry_is_not_safe_to_repeat(rules, is_safe):
    work = Script(KeyError if rules else ConnectionRefusedError, ConnectionRefusedError)
    with pytest.raises(ConnectionRefusedError) as caught:
        Policy(retry_on=is_safe_to_repeat, rules=rules).call(work)
    assert is_safe_to_repeat(caught.value) is is_safe
