import asyncio

import anyio
import httpx
import pytest

from anyretry import (
    Bulkhead,
    BulkheadFull,
    CancelToken,
    CircuitBreaker,
    Hedge,
    RateLimit,
    RetryBudget,
    retrying,
)
from anyretry.testing import VirtualClock
from tests.support.ways import Pause, Response, Script, story


def test_the_first_to_return_wins_and_the_rest_are_awaited(simulated, events):
    delays, running = iter([3600, 3600, 0]), []

    @Hedge(0.005, extra=5)
    async def read():
        running.append(delay := next(delays, 3600))
        try:
            await anyio.sleep(delay)
            return delay
        finally:
            running.remove(delay)

    async def main():
        return await read(), list(running)

    assert simulated.run(main) == (0, [])
    assert story(events) == ["hedge", "hedge"]


def test_copies_start_one_after_another_and_no_more_than_extra(simulated):
    starts = []
    simulated.call(Hedge(2, extra=3), lambda: starts.append(anyio.current_time()) or Pause(60))
    assert [start - starts[0] for start in starts] == pytest.approx([0, 2, 4, 6])


@pytest.mark.parametrize(("seconds", "calls"), [(0.9, 1), (1.1, 2)])
def test_the_time_in_a_queue_does_not_count(simulated, seconds, calls):
    limit, work = RateLimit(100), Script(Pause(seconds))

    async def main():
        limit.pause(0.8)
        await Hedge(1)(limit(simulated.function(work)))()

    simulated.run(main)
    assert work.calls == calls


def test_a_quick_outcome_starts_no_copy(simulated):
    work = Script("ok", KeyError)
    assert simulated.call(Hedge(60), work) == "ok"
    with pytest.raises(KeyError):
        simulated.call(Hedge(60), work)
    assert work.calls == 2


@pytest.mark.parametrize(
    ("settings", "unwanted"), [({"retry_on_result": "busy".__eq__}, "busy"), ({}, Response(503))]
)
def test_a_failed_result_does_not_beat_a_running_copy(simulated, settings, unwanted):
    decorate = retrying(attempts=1, guards=[Hedge(0)], **settings)
    assert simulated.call(decorate, Script(Pause(0.05, lambda: "ok"), unwanted)) == "ok"
    assert simulated.call(decorate, Script(Pause(0.05, lambda: unwanted), unwanted)) is unwanted


def test_a_losers_response_is_closed_and_the_winners_is_not(simulated):
    loser, winner = (httpx.Response(status, stream=httpx.ByteStream(b"")) for status in (503, 200))
    assert simulated.call(Hedge(0), Script(Pause(0.05, lambda: winner), loser)) is winner
    assert (loser.is_closed, winner.is_closed) == (True, False)


@pytest.mark.parametrize("obstacle", ["a full bulkhead", "a rate limit", "a half-open circuit"])
def test_a_copy_starts_at_once_or_not_at_all_and_then_costs_nothing(simulated, events, obstacle):
    clock, budget = VirtualClock(), RetryBudget(clock=VirtualClock())
    breaker = CircuitBreaker(min_calls=1, probes=2, clock=clock)
    with pytest.raises(ConnectionError):
        breaker(Script(ConnectionError))()
    clock.advance(10)
    gates = {"a full bulkhead": Bulkhead(1, None), "a rate limit": RateLimit(1, per=3600)}
    decorate = retrying(guards=[Hedge(0), gates.get(obstacle, breaker)], budget=budget)
    work = Script(Pause(0.05, lambda: "ok"))
    assert (simulated.call(decorate, work), work.calls, budget.snapshot()["available"]) == (
        "ok",
        1,
        15,
    )
    assert not {"hedge", "rejected"} & set(story(events))


def test_one_failure_does_not_end_the_race(simulated):
    work = Script(Pause(0.05, lambda: "ok"), KeyError)
    assert (simulated.call(Hedge(0), work), work.calls) == ("ok", 2)


def test_if_all_fail_the_first_error_is_raised_bare(simulated):
    with pytest.raises(KeyError):
        simulated.call(Hedge(0), Script(Pause(0.05, Script(OSError)), KeyError))


def test_a_copy_that_was_turned_away_does_not_hide_the_real_error(simulated):
    with pytest.raises(KeyError):
        simulated.call(
            retrying(guards=[Hedge(0), Bulkhead(1)]), Script(Pause(0.05, Script(KeyError)))
        )


def test_nor_does_one_that_was_turned_away_further_in(simulated):
    with pytest.raises(KeyError):
        simulated.call(Hedge(0), Script(Pause(0.05, Script(KeyError)), BulkheadFull))


@pytest.mark.parametrize("gates", [[], [Bulkhead(2)]], ids=len)
def test_a_copy_that_ran_is_paid_for_whatever_it_raised(simulated, gates):
    budget = RetryBudget(0, clock=VirtualClock())
    work = Script(Pause(1, lambda: "ok"), BulkheadFull)
    assert simulated.call(retrying(guards=[Hedge(0), *gates], budget=budget), work) == "ok"
    assert (work.calls, budget.snapshot()["available"]) == (2, 14)


def test_losing_again_and_again_is_no_hang(simulated):
    async def main():
        breaker = CircuitBreaker(failure_rate=0.1)
        for _ in range(20):
            await Hedge(0.2)(breaker(simulated.function(Script(Pause(3600), Pause(0.01)))))()
        return breaker.state

    assert simulated.run(main) == "closed"


def test_losers_leave_no_verdict_and_no_permit(simulated):
    breaker, bulkhead = CircuitBreaker(min_calls=1), Bulkhead(2)
    decorate = retrying(guards=[Hedge(0), breaker, bulkhead])
    assert simulated.call(decorate, Script(Pause(3600), "ok")) == "ok"
    assert (breaker.state, bulkhead.in_flight) == ("closed", 0)


@pytest.mark.parametrize("obstacle", ["budget", "deadline", "token", "iterator", None])
def test_what_forbids_a_copy(simulated, obstacle):
    token = CancelToken()
    settings = {
        "budget": {"budget": RetryBudget(0, 0)},
        "deadline": {"max_time": 0},
        "token": {"cancel": token},
    }
    work = Script(lambda: token.cancel() or Pause(0.05, lambda: "ok"))
    rows = (n for n in "abc") if obstacle == "iterator" else "abc"
    assert (
        simulated.call(retrying(guards=[Hedge(0.01)], **settings.get(obstacle, {})), work, rows)
        == "ok"
    )
    assert work.calls == (1 if obstacle else 2)


def test_cancelling_the_caller_cancels_every_copy(simulated):
    bulkhead, work = Bulkhead(9), Script(Pause(3600))

    async def main():
        with anyio.fail_after(1):
            await Hedge(0, extra=3)(bulkhead(simulated.function(work)))()

    with pytest.raises(TimeoutError):
        simulated.run(main)
    assert (work.calls, bulkhead.in_flight) == (4, 0)


def test_a_copy_that_raises_a_cancellation_of_its_own_does_not_hang():
    @Hedge(60)
    async def read():
        raise asyncio.CancelledError

    with pytest.raises(asyncio.CancelledError):
        asyncio.run(read())


def test_sync_code_is_refused():
    with pytest.raises(TypeError, match="async def"):
        Hedge(1)(id)


def test_a_second_hedge_is_refused():
    with pytest.raises(ValueError, match="only one Hedge"):
        Hedge(1)(Hedge(2)(anyio.sleep))
