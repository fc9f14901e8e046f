from contextlib import suppress

from anyretry import Policy, RetryBudget, scope
from anyretry.testing import VirtualClock
from tests.support.ways import Script


def load(way, policy, requests):
    work = Script(ConnectionError)
    for _ in range(requests):
        with suppress(ConnectionError):
            way.call(policy, work)
    return work.calls


def test_retries_are_a_share_of_recent_first_attempts_plus_a_floor(way):
    clock = VirtualClock()
    policy = Policy(base_delay=0, budget=RetryBudget(0.2, min_per_second=0.3, clock=clock))
    assert load(way, policy, 20) == 20 + 4 + 3
    clock.advance(9)
    assert load(way, policy, 1) == 1
    clock.advance(1)
    assert load(way, policy, 2) == 2 + 3


def test_successes_pay_in(way):
    policy = Policy(attempts=None, base_delay=0, budget=RetryBudget(0.5, 0))
    for _ in range(9):
        way.call(policy, Script("ok"))
    assert load(way, policy, 1) == 1 + 5


def test_a_retry_that_the_budget_refuses_costs_the_scope_nothing(way):
    with scope(total_retries=1):
        assert load(way, Policy(base_delay=0, budget=RetryBudget(0, 0)), 1) == 1
        assert load(way, Policy(base_delay=0), 1) == 2
