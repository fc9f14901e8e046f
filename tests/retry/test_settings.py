import copy
import dataclasses
import itertools
import math
import pickle
import random
from datetime import timedelta
from functools import partial
from unittest import mock

import pytest
from hypothesis import given
from hypothesis import strategies as st

from anyretry import Bulkhead, CancelToken, CircuitBreaker, Policy, RetryBudget, retrying
from anyretry.testing import VirtualClock
from tests.support.processes import script
from tests.support.ways import Script


async def async_function(value):
    pass


@pytest.mark.parametrize(
    ("name", "value", "error"),
    [
        ("attempts", 0, ValueError),
        ("attempts", "3", TypeError),
        ("attempts", True, TypeError),
        ("attempts", 2.5, TypeError),
        ("attemps", 3, TypeError),
        ("base_delay", math.nan, ValueError),
        ("base_delay", -1, ValueError),
        ("base_delay", 200, ValueError),
        ("base_delay", "soon", ValueError),
        ("max_delay", timedelta(seconds=-1), ValueError),
        ("min_delay", None, TypeError),
        ("min_delay", 6, ValueError),
        ("max_hint", -1, ValueError),
        ("idempotent", "no", TypeError),
        ("max_time", math.nan, ValueError),
        ("multiplier", 0.5, ValueError),
        ("multiplier", 10**400, ValueError),
        ("jitter", "some", ValueError),
        ("jitter", None, TypeError),
        ("jitter", -1, ValueError),
        ("backoff", 3, TypeError),
        ("retry_on", async_function, TypeError),
        ("retry_on", ValueError(), TypeError),
        ("retry_on", (OSError, int), TypeError),
        ("retry_on", lambda: True, TypeError),
        ("retry_on", KeyboardInterrupt, ValueError),
        ("retry_on", None, TypeError),
        ("retry_on_result", async_function, TypeError),
        ("on_event", async_function, TypeError),
        ("cancel", CancelToken, TypeError),
        ("allow_spent_arguments", "no", TypeError),
        ("guards", CircuitBreaker(), TypeError),
        ("guards", [CircuitBreaker], TypeError),
        ("guards", [RetryBudget()], TypeError),
        ("guards", [Bulkhead(1)] * 2, ValueError),
        ("budget", 0.2, TypeError),
        ("clock", print, TypeError),
        ("name", "x" * 201, ValueError),
    ],
    ids=lambda value: str(value)[:20],
)
def test_a_bad_setting_is_named(name, value, error):
    with pytest.raises(error, match=name):
        Policy(**{name: value})


def test_backoff_and_decorrelated_jitter_exclude_each_other():
    with pytest.raises(ValueError, match="backoff"):
        Policy(backoff=float, jitter="decorrelated")


def test_settings_read_back_clean():
    policy = Policy(base_delay=timedelta(milliseconds=50), jitter=" Equal ", guards=[])
    assert (policy.base_delay, policy.jitter, policy.guards) == (0.05, "equal", ())
    assert (Policy(jitter=True).jitter, Policy(jitter=False).jitter) == ("full", "none")


def test_an_unset_base_delay_follows_max_delay():
    short = Policy().replace(max_delay=0.05)
    assert (short.base_delay, short.replace(max_delay=9).base_delay) == (0.05, 0.2)


def test_an_unset_max_hint_follows_a_max_delay_that_was_given():
    assert Policy().replace(attempts=9).max_hint == 60
    assert pickle.loads(pickle.dumps(Policy(max_delay=5))).replace(attempts=9).max_hint == 5
    assert Policy(max_hint=7).replace(max_delay=5).max_hint == 7
    assert Policy(max_delay=5) != Policy()


def test_is_a_frozen_value():
    policy = Policy(attempts=4)
    with pytest.raises(dataclasses.FrozenInstanceError, match="replace"):
        policy.attempts = 5
    assert policy == pickle.loads(pickle.dumps(policy)) != policy.replace(attempts=5)
    assert len({policy, Policy(attempts=4)}) == 1


def test_a_deep_copy_shares_the_state():
    policy = Policy(cancel=CancelToken(), budget=RetryBudget(), guards=[CircuitBreaker()])
    assert copy.deepcopy(policy) == policy


def test_the_repr_shows_no_bound_argument():
    policy = Policy(attempts=2, before_retry=partial(print, "hunter2"))
    assert repr(policy) == "Policy(attempts=2, before_retry=print)"


def test_delays():
    assert list(Policy(attempts=5, base_delay=1).delays()) == [1, 2, 4, 5]
    assert list(Policy(attempts=4, backoff=lambda n: 2 * n).delays()) == [2, 4, 5]
    for policy in Policy(), Policy(base_delay=0), Policy(backoff=lambda n: 2.0**n):
        late = next(itertools.islice(policy.replace(attempts=None).delays(), 5000, None))
        assert late == (5 if policy.base_delay else 0)


def sleeps(**settings):
    clock = VirtualClock()
    with pytest.raises(ConnectionError):
        Policy(clock=clock, **settings).call(Script(ConnectionError))
    return clock.sleeps


@pytest.mark.parametrize(
    ("jitter", "expected"),
    [
        ("none", [1, 2, 4, 5]),
        ("full", [0.5, 1, 2, 2.5]),
        ("equal", [0.75, 1.5, 3, 3.75]),
        ("decorrelated", [2, 3.5, 5, 5]),
        ("3s", [2.5, 3.5, 5, 5]),
        (0.5, [1.25, 2.25, 4.25, 5]),
        (timedelta(seconds=1), [1.5, 2.5, 4.5, 5]),
        ("1", [0.5, 1, 2, 2.5]),
    ],
)
def test_jitter_comes_after_the_cap(jitter, expected):
    assert sleeps(attempts=5, base_delay=1, jitter=jitter, rng=lambda: 0.5) == expected


@pytest.mark.parametrize(
    ("jitter", "expected"),
    [
        ("none", [3, 3, 4, 8]),
        ("full", [3, 3, 3.5, 5.5]),
        ("equal", [3, 3, 3.5, 6]),
        ("decorrelated", [6, 10.5, 17.25, 27.375]),
        ("1s", [3.5, 3.5, 4.5, 8.5]),
    ],
)
def test_jitter_draws_above_min_delay(jitter, expected):
    settings = {"attempts": 5, "base_delay": 1, "min_delay": 3, "max_delay": None}
    assert sleeps(**settings, jitter=jitter, rng=lambda: 0.5) == expected
    assert list(Policy(**settings).delays()) == [3, 3, 4, 8]


def test_no_cap_leaves_max_hint_as_it_was():
    policy = Policy(base_delay=100, max_delay=None)
    assert (list(policy.delays()), policy.max_delay, policy.max_hint) == ([100, 200], None, 60)


@pytest.mark.parametrize(
    "name", ["backoff", "retry_on_result", "delay_hint", "before_retry", "on_event", "rng"]
)
def test_a_hook_that_could_not_be_called_is_refused(name):
    for hook in lambda a, b: 0, lambda *, a: 0, (lambda a: 0) if name == "rng" else lambda: 0:
        with pytest.raises(TypeError, match=rf"{name} is called as {name}\("):
            Policy(**{name: hook})
    for hook in lambda a=0, b=0: 0, lambda *args: 0, print, mock.Mock():
        assert getattr(Policy(**{name: hook}), name) is hook


def test_a_hook_whose_decorator_supplies_an_argument_is_accepted():
    @mock.patch("os.getcwd")
    def hook(event, getcwd):
        heard.append(event.kind)

    heard = []
    sleeps(attempts=1, on_event=hook)
    assert heard == ["gave_up"]


@pytest.mark.parametrize(
    ("theirs", "ours"),
    [
        *[("max_tries", "attempts"), ("stop", "attempts or max_time"), ("wait", "base_delay")],
        *[("on", "retry_on"), ("timeout", "max_time"), ("before_sleep", "on_event")],
    ],
)
def test_a_peers_name_is_answered_with_ours(theirs, ours):
    for build in Policy, retrying, Policy().replace:
        with pytest.raises(TypeError, match=f"called {theirs}; use {ours}"):
            build(**{theirs: 1})


@given(
    st.lists(st.floats(0, 1e6), min_size=3, max_size=3).map(sorted),
    st.floats(1, 1e30),
    st.sampled_from(["none", "full", "equal", "decorrelated", 1e5]),
    st.integers(),
)
def test_every_sleep_is_between_min_delay_and_max_delay(delays, multiplier, jitter, seed):
    floor, base, cap = delays
    rng = random.Random(seed).random
    slept = sleeps(
        attempts=30,
        min_delay=floor,
        base_delay=base,
        max_delay=cap,
        multiplier=multiplier,
        jitter=jitter,
        rng=rng,
    )
    assert len(slept) == 29
    assert all(floor <= seconds <= cap for seconds in slept)


@pytest.mark.parametrize("name", ["backoff", "rng"])
def test_a_callback_that_gives_nonsense_is_named(name):
    with pytest.raises(ValueError, match=name):
        sleeps(**{name: lambda *args: math.nan})


def test_forked_and_seeded_workers_jitter_differently():
    printed = script("""
        import os, random
        from anyretry import Policy

        delays = []
        policy = Policy(attempts=2, base_delay=1e-3, on_event=lambda e: delays.append(e.delay))
        def fail():
            raise ConnectionError
        for _ in range(4):
            if not os.fork():
                random.seed(1)
                try:
                    policy.call(fail)
                finally:
                    print(delays[0], flush=True)
                    os._exit(0)
            os.wait()
    """)
    assert len(set(printed.split())) == 4
