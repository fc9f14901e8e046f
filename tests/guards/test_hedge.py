import asyncio

import anyio
import pytest

from anyretry import Bulkhead, CancelToken, CircuitBreaker, Hedge, RetryBudget, retrying
from tests.support.ways import Pause, Script, story


def test_the_first_to_return_wins_and_the_rest_are_awaited(loop, events):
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

    assert loop.run(main) == (0, [])
    assert story(events)[:2] == ["hedge", "hedge"]


@pytest.mark.parametrize("outcome", ["ok", KeyError])
def test_a_quick_outcome_starts_no_copy(loop, outcome):
    work = Script(outcome)
    try:
        loop.call(Hedge(60), work)
    except KeyError:
        assert outcome is KeyError
    assert work.calls == 1


def test_one_failure_does_not_end_the_race(loop):
    assert loop.call(Hedge(0), Script(Pause(0.05, lambda: "ok"), KeyError)) == "ok"


def test_if_all_fail_the_first_error_is_raised_bare(loop):
    with pytest.raises(KeyError):
        loop.call(Hedge(0), Script(Pause(0.05, Script(OSError)), KeyError))


def test_a_copy_that_was_turned_away_does_not_hide_the_real_error(loop):
    with pytest.raises(KeyError):
        loop.call(retrying(guards=[Hedge(0), Bulkhead(1)]), Script(Pause(0.05, Script(KeyError))))


def test_losers_leave_no_verdict_and_no_permit(loop):
    breaker, bulkhead = CircuitBreaker(min_calls=1), Bulkhead(2)
    decorate = retrying(guards=[Hedge(0), breaker, bulkhead])
    assert loop.call(decorate, Script(Pause(3600), "ok")) == "ok"
    assert (breaker.state, bulkhead.in_flight) == ("closed", 0)


@pytest.mark.parametrize("obstacle", ["budget", "deadline", "token", "iterator"])
def test_what_forbids_a_copy(loop, obstacle):
    token = CancelToken()
    settings = {
        "budget": {"budget": RetryBudget(0, 0)},
        "deadline": {"max_time": 0},
        "token": {"cancel": token},
    }
    work = Script(lambda: token.cancel() or Pause(0.05, lambda: "ok"))
    rows = (n for n in "abc") if obstacle == "iterator" else "abc"
    assert (
        loop.call(retrying(guards=[Hedge(0.01)], **settings.get(obstacle, {})), work, rows) == "ok"
    )
    assert work.calls == 1


def test_cancelling_the_caller_cancels_every_copy(loop):
    bulkhead = Bulkhead(9)

    async def main():
        with anyio.fail_after(0.02):
            await Hedge(0, extra=3)(bulkhead(anyio.sleep_forever))()

    with pytest.raises(TimeoutError):
        loop.run(main)
    assert bulkhead.in_flight == 0


def test_a_copy_that_raises_a_cancellation_of_its_own_does_not_hang():
    @Hedge(60)
    async def read():
        raise asyncio.CancelledError

    with pytest.raises(asyncio.CancelledError):
        asyncio.run(read())


def test_sync_code_is_refused():
    with pytest.raises(TypeError, match="async def"):
        Hedge(1)(id)
