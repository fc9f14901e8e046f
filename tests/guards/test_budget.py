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


def test_each_first_attempt_earns_a_share_of_a_retry(way):
    policy = Policy(base_delay=0, budget=RetryBudget(0.25, 0, clock=VirtualClock()))
    assert load(way, policy, 20) == 20 + 5


def test_time_earns_the_floor_and_little_is_saved_up(way):
    clock = VirtualClock()
    policy = Policy(attempts=None, base_delay=0, budget=RetryBudget(0, 10, clock=clock))
    assert load(way, policy, 1) == 1 + 15
    clock.advance(0.5)
    assert load(way, policy, 1) == 1 + 5
    clock.advance(3600)
    assert load(way, policy, 1) == 1 + 15


def test_successes_pay_in(way):
    budget = RetryBudget(0.5, 0, clock=VirtualClock())
    policy = Policy(attempts=None, base_delay=0, budget=budget)
    for _ in range(39):
        way.call(policy, Script("ok"))
    assert load(way, policy, 1) == 1 + 3


def test_what_a_busy_spell_saved_up_fades():
    budget = RetryBudget(0.5, 0, clock=(clock := VirtualClock()))
    policy = Policy(budget=budget)
    for _ in range(200):
        policy.call(Script("ok"))
    assert budget.snapshot()["available"] == 15
    clock.advance(3600)
    assert budget.snapshot()["available"] == 1


def test_a_call_on_behalf_of_a_retry_earns_nothing():
    budget = RetryBudget(0.25, 0, clock=VirtualClock())
    inner = Policy(attempts=1, budget=budget)
    with suppress(ConnectionError):
        Policy(attempts=9, base_delay=0).call(inner.call, Script(ConnectionError))
    assert budget.snapshot()["available"] == 0
    for _ in range(3):
        inner.call(Script("ok"))
    assert budget.snapshot()["available"] == 1


def test_a_retry_that_the_budget_refuses_costs_the_scope_nothing(way):
    with scope(total_retries=1):
        assert load(way, Policy(base_delay=0, budget=RetryBudget(0, 0)), 1) == 1
        assert load(way, Policy(base_delay=0), 1) == 2
