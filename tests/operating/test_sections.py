"""Guards from configuration."""

import inspect
import tomllib
from datetime import timedelta

import pytest
from hypothesis import given
from hypothesis import strategies as st

import anyretry
from anyretry import (
    AdaptiveBulkhead,
    AdaptiveRate,
    Bulkhead,
    CircuitBreaker,
    CircuitOpen,
    Hedge,
    PerKey,
    Policy,
    RateLimit,
    RetryBudget,
    Timeout,
)
from anyretry._retry.sections import SECTIONS
from tests.support.processes import python
from tests.support.ways import Script

EVERYTHING = {
    CircuitBreaker: {
        "failure_rate": 0.25,
        "min_calls": 4,
        "window": 60,
        "open_for": 5,
        "probes": 2,
        "slow_after": 1.5,
    },
    RateLimit: {"rate": 50, "per": 60, "burst": 5, "max_wait": 2},
    Bulkhead: {"limit": 8, "max_wait": 0.25},
    Timeout: {"seconds": 2, "sync": "abandon", "max_abandoned": 3},
    Hedge: {"after": 0.1, "extra": 2},
    AdaptiveRate: {"max_wait": 3},
    AdaptiveBulkhead: {"min_limit": 2, "max_limit": 20, "max_wait": 3},
    RetryBudget: {"ratio": 0.1, "min_per_second": 1, "window": 20},
}


@pytest.fixture
def from_env(monkeypatch):
    def build(text, **defaults):
        for line in text.split(";"):
            monkeypatch.setenv(*f"X_{line.strip()}".split("=", 1))
        return Policy.from_env("X", **defaults)

    return build


def built(policy):
    return [repr(guard) for guard in (*policy.guards, policy.budget) if guard is not None]


@pytest.mark.parametrize("cls", EVERYTHING)
def test_every_plain_setting_can_be_read(cls, from_env):
    settings = EVERYTHING[cls] | {"name": "Orders #007"}
    left_out = inspect.signature(cls.__init__).parameters.keys() - settings.keys()
    assert left_out <= {"self", "clock", "store", "failure_on", "cost", "actual_cost"}
    variables = ";".join(f"{cls.kind}_{name}".upper() + f"={it}" for name, it in settings.items())
    expected = [repr(cls(**settings))]
    assert (
        built(Policy.from_mapping({cls.kind: settings})) == built(from_env(variables)) == expected
    )


def test_every_kind_of_guard_has_a_section():
    kinds = {getattr(getattr(anyretry, name), "kind", None) for name in anyretry.__all__}
    kinds = {kind for kind in kinds if isinstance(kind, str)} - {PerKey.kind}
    assert kinds == set(SECTIONS) == {cls.kind for cls in EVERYTHING}


@pytest.mark.parametrize(
    ("key", "typed", "guard"),
    [
        ("breaker", [True, 1, "1", " Yes ", "ON # now", {}], CircuitBreaker()),
        ("breaker", [False, 0, "0", "off", "None", None, "", {"open_for": ""}], None),
        ("breaker_open_for", ["90", "1m30s", " '1.5 MIN'\r", 90], CircuitBreaker(open_for=90)),
        ("breaker_failure_rate", ["25%", "25 %", ".25", 0.25], CircuitBreaker(0.25)),
        ("breaker_min_calls", ["5", "+05", "5.0", 5.0], CircuitBreaker(min_calls=5)),
        ("breaker_slow_after", ["none", "Unlimited"], CircuitBreaker()),
        ("breaker_name", ["none"], CircuitBreaker(name="none")),
        ("breaker_name", ["007"], CircuitBreaker(name="007")),
        ("timeout", ["1s", "1000ms", "1.0", 1, 1.0, timedelta(seconds=1)], Timeout(1)),
        ("timeout", [0, "0", "false", "unlimited"], None),
        ("timeout", [{"Seconds": "2", "SYNC": " Abandon "}], Timeout(2, "abandon")),
        ("timeout", [{"seconds": 2, "sync": "none"}, "2"], Timeout(2)),
        ("bulkhead", [8, "8", {"limit": "8"}], Bulkhead(8)),
        ("bulkhead", [{"limit": 8, "max-wait": "unlimited"}], Bulkhead(8, None)),
        ("hedge", ["50ms", 0.05], Hedge(0.05)),
        ("rate_limit", [50, "50", "50/s", "50 per second", {"rate": "5e1"}], RateLimit(50)),
        ("rate_limit", ["50/min", "50 / 60s", {"rate": 50, "per": "Minute"}], RateLimit(50, 60)),
        ("rate_limit_rate", ["50/1m", "50 PER minute"], RateLimit(50, 60)),
        ("budget_ratio", ["10%", "0.1"], RetryBudget(0.1)),
    ],
)
def test_values_as_people_type_them(key, typed, guard):
    for value in typed:
        assert built(Policy.from_mapping({key: value})) == ([repr(guard)] if guard else [])


@pytest.mark.parametrize(
    "toml",
    [
        "[rate_limit]\nrate = 5\nmax_wait = 2",
        "[Rate-Limit]\nRATE = '5'\nmax-wait = '2s'",
        "rate_limit.rate = 5\nrate_limit.max_wait = 2",
        "rate_limit = 5\n'rate_limit.max_wait' = 2",
        "rate_limit = '1'\nRATE_LIMIT__RATE = 5\n'rate limit max wait' = 2",
    ],
)
def test_keys_as_people_type_them(toml):
    assert built(Policy.from_mapping(tomllib.loads(toml))) == [repr(RateLimit(5, max_wait=2))]


def test_a_configured_guard_guards(runtime, from_env, retry_clock):
    policy = from_env("ATTEMPTS=1; BREAKER_MIN_CALLS=1; BREAKER_OPEN_FOR=5s")
    for error in ConnectionError, CircuitOpen:
        with pytest.raises(error):
            runtime.call(anyretry.retrying(policy), Script(ConnectionError))
    retry_clock.advance(5)
    assert runtime.call(anyretry.retrying(policy), Script("ok")) == "ok"


def test_a_section_changes_the_like_default_in_a_new_object(from_env):
    limit, places, budget = RateLimit(1, cost=len, name="llm"), Bulkhead(2), RetryBudget(0.5)
    limit.update(burst=7)
    variables = "RATE_LIMIT_RATE=9; BULKHEAD=true; BUDGET_WINDOW=1m; HEDGE=1s"
    policy = from_env(variables, guards=[limit, places], budget=budget)
    expected = [RateLimit(9, burst=7, cost=len, name="llm"), places, Hedge(1)]
    assert built(policy) == built(Policy(guards=expected, budget=RetryBudget(0.5, window=60)))
    assert (limit.rate, budget.window) == (1, 10)
    assert policy.guards[1] is places


def test_a_subclass_stays_one(from_env):
    class Touchy(CircuitBreaker):
        def __init__(self):
            super().__init__(min_calls=1)

    [breaker] = from_env("BREAKER_OPEN_FOR=3", guards=[default := Touchy()]).guards
    assert (type(breaker), breaker.min_calls, breaker.open_for) == (Touchy, 1, 3)
    assert default.open_for == 10


def test_false_removes_a_guard_whatever_else_is_set(from_env):
    defaults = {"guards": [CircuitBreaker(), timeout := Timeout(1)], "budget": RetryBudget()}
    policy = from_env("BREAKER_OPEN_FOR=5s; BREAKER=false; BUDGET=off", **defaults)
    assert (policy.guards, policy.budget) == ((timeout,), None)


def test_a_new_guard_takes_the_policys_name(from_env):
    policy = from_env("BREAKER=on; BUDGET=on; TIMEOUT=2; TIMEOUT_NAME=slow", name="db")
    assert {guard.kind: guard.name for guard in (*policy.guards, policy.budget)} == {
        "breaker": "db",
        "budget": "db",
        "timeout": "slow",
    }


def test_two_like_defaults_are_an_error_only_for_their_own_section(from_env):
    limits = [RateLimit(5), RateLimit(100, per=60)]
    assert len(from_env("BREAKER=true", guards=limits).guards) == 3
    with pytest.raises(ValueError, match=r"^X_RATE_LIMIT_BURST: the defaults hold 2 RateLimit"):
        from_env("RATE_LIMIT_BURST=2", guards=limits)


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("BREAKER_OPENFOR=5s", "did you mean open_for"),
        ("BRAKER_OPEN_FOR=", "did you mean breaker_open_for"),
        ("CIRCUIT_BREAKER=true", "did you mean breaker"),
        ("OPEN_FOR=5s", "did you mean breaker_open_for"),
        ("RATELIMIT_RATE=5", "did you mean rate_limit_rate"),
        ("BREAKER_ENABLED=false", "set breaker itself"),
        ("BREAKER_MAX_WAIT=1s", "no such setting"),
        ("BREAKER_STORE=redis://:hunter2@127.0.0.1", "among the defaults"),
        ("BREAKER=maybe", "true, false or a table"),
        ("BREAKER_OPEN_FOR=soon", "such as 250ms"),
        ("BREAKER_OPEN_FOR=50%", "such as 250ms"),
        ("BREAKER_OPEN_FOR=unlimited", "such as 250ms"),
        ("BREAKER_FAILURE_RATE=50", "0.5 is 50%"),
        ("BREAKER_FAILURE_RATE=0,5", "a number"),
        ("BREAKER_MIN_CALLS=2.5", "whole number"),
        ("BULKHEAD=true", "needs bulkhead_limit"),
        ("BULKHEAD_MAX_WAIT=1s", "needs bulkhead_limit"),
        ("BULKHEAD=1", "a switch or a number"),
        ("BULKHEAD_LIMIT=0", "1 or more"),
        ("ADAPTIVE_RATE=50", "true, false or a table"),
        ("ADAPTIVE_BULKHEAD_LIMIT=5", "did you mean m.._limit"),
        ("ADAPTIVE_BULKHEAD_MIN_LIMIT=5000", "max_limit"),
        ("RATE_LIMIT=1,000", "a number"),
        ("RATE_LIMIT=5/fortnight", "such as 250ms"),
        ("RATE_LIMIT_RATE=nan", "a number"),
        ("RATE_LIMIT_RATE=1e999", "finite"),
        ("TIMEOUT=-2s", "more than 0"),
        ("TIMEOUT_SYNC=kill", "one of"),
    ],
)
def test_a_bad_variable_is_named(from_env, line, words):
    with pytest.raises(ValueError, match=f"^X_{line.partition('=')[0]}: .*{words}") as caught:
        from_env(line)
    assert "hunter2" not in str(caught.value)


@pytest.mark.parametrize(
    ("mapping", "words"),
    [
        ({"breaker": {"Open-Fro": 1}}, "breaker.Open-Fro: .*open_for"),
        ({"breaker": {"probes": True}}, "breaker.probes: .*whole number"),
        ({"breaker": [{"probes": 2}]}, "breaker: expected true"),
        ({"breaker": False, "breaker_probes": 0}, "breaker_probes: .*1 or more"),
        ({"timeout": 2, "timeout_seconds": 3}, "timeout and timeout_seconds disagree"),
        ({"rate_limit": {"rate": "5/s", "per": 60}}, "rate_limit.rate and rate_limit.per disagree"),
    ],
)
def test_a_bad_key_is_named(mapping, words):
    with pytest.raises((TypeError, ValueError), match=f"^{words}"):
        Policy.from_mapping(mapping)


KEYS = [f"{kind}_{name}" for kind, section in SECTIONS.items() for name in section.settings]
SCALARS = (
    st.booleans() | st.integers() | st.floats() | st.text("0123456789.e-/% msnoper#", max_size=9)
)


@given(st.sampled_from([*SECTIONS, *KEYS]), SCALARS | st.lists(SCALARS, max_size=2))
def test_any_value_builds_a_policy_or_is_refused_by_its_key(key, value):
    try:
        policy = Policy.from_mapping({key: value})
    except (TypeError, ValueError) as error:
        assert str(error).startswith(key)
    else:
        assert len(built(policy)) <= 1


def test_only_the_guards_that_are_configured_are_imported():
    check = """if True:
        import sys, anyretry
        anyretry.Policy.from_mapping({"attempts": 2, "bulkhead": 2, "breaker": False})
        loaded = {name.removeprefix("anyretry._guards.") for name in sys.modules}
        print(sorted(loaded & {"breaker.gate", "bulkhead", "hedge", "rate_limit", "timeout"}))
    """
    assert python("-c", check) == "['bulkhead']\n"
