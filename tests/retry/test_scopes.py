import asyncio
import contextvars
import tracemalloc
from contextlib import ExitStack, suppress

import anyio
import pytest
import trio.testing

from anyretry import (
    Aborted,
    Bulkhead,
    CancelToken,
    Policy,
    RateLimit,
    attempt_number,
    retrying,
    scope,
    time_left,
)
from anyretry._scopes.scope import ROOT, current_level, priority
from tests.support.processes import in_thread
from tests.support.ways import Pause, Script, story
from tests.support.worlds import Simulated

POLICY = Policy(base_delay=0)


def layers(runtime, work, *policies):
    fn = runtime.function(work)
    for policy in reversed(policies):
        fn = retrying(policy)(fn)
    return fn


@pytest.mark.parametrize(("total", "calls"), [(None, 27), (2, 3), (0, 1)])
def test_total_retries_is_one_allowance_for_every_layer(runtime, total, calls):
    work = Script(ConnectionError)
    with pytest.raises(ConnectionError), scope(total_retries=total):
        runtime.run(layers(runtime, work, POLICY, POLICY, POLICY))
    assert work.calls == calls


def test_racing_threads_share_the_allowance_exactly():
    calls = []

    @retrying(POLICY, attempts=None)
    def fail():
        calls.append(1)
        raise ConnectionError

    with scope(total_retries=5000), scope(total_retries=3000):
        for call in [in_thread(fail) for _ in range(6)]:
            call.exception()
    assert len(calls) == 3006


def test_every_enclosing_limit_holds(way, retry_clock, events):
    with pytest.raises(ConnectionError), scope(max_time=2.5), scope(max_time=60):
        way.call(Policy(attempts=9, base_delay=1), Script(ConnectionError))
    with pytest.raises(ConnectionError), scope(total_retries=1), scope(total_retries=9):
        way.call(Policy(attempts=9), Script(ConnectionError))
    assert story(events) == ["retry", "deadline", "retry", "exhausted"]


def test_a_deadline_never_stops_a_first_attempt(way, retry_clock):
    with scope(max_time=1):
        retry_clock.advance(5)
        assert way.call(POLICY, time_left) == 0
    assert time_left() is None


def test_a_policys_limits_bind_the_calls_inside_it(runtime, retry_clock):
    assert runtime.run(layers(runtime, time_left, Policy(max_time=7), POLICY)) == 7
    token = CancelToken()
    work = Script(lambda: token.cancel() or 1 / 0)
    with pytest.raises(Aborted):
        runtime.run(layers(runtime, work, Policy(cancel=token), Policy(retry_on=Exception)))
    assert work.calls == 1


def test_attempt_number_is_the_innermost(runtime):
    seen = []

    def work():
        with scope():
            seen.append(attempt_number())
        raise ConnectionError

    with pytest.raises(ConnectionError):
        runtime.run(layers(runtime, work, POLICY.replace(attempts=2), POLICY))
    assert seen == [1, 2, 3, 1, 2, 3]


def test_a_shield_lets_clean_up_run(way):
    token = CancelToken()
    token.cancel()
    with scope(cancel=token, max_time=0, total_retries=0), scope(shield=True):
        assert way.call(POLICY, Script(ConnectionError, time_left)) is None


def test_limits_reach_child_tasks_and_threads(loop, retry_clock):
    seen = []

    async def child():
        seen.extend([time_left(), await anyio.to_thread.run_sync(time_left)])

    async def main():
        with scope(max_time=5):
            async with anyio.create_task_group() as group:
                group.start_soon(child)

    loop.run(main)
    assert seen == [5, 5]


def test_limits_end_with_the_block_even_for_a_task_that_is_asleep(loop, events):
    token, work, times = CancelToken(), Script(ConnectionError, ConnectionError, "ok"), []

    @retrying(base_delay=0.05, multiplier=1, jitter="none")
    async def background():
        times.append(anyio.current_time())
        work()

    async def main():
        async with anyio.create_task_group() as group:
            with scope(cancel=token, total_retries=1):
                group.start_soon(background)
                await anyio.wait_all_tasks_blocked()
            token.cancel()

    loop.run(main)
    assert story(events) == ["retry", "retry", "recovered"]
    assert times[1] - times[0] >= 0.049


def test_a_deadline_follows_trios_mock_clock():
    work = Script(ConnectionError)

    async def fail():
        work()

    async def main():
        policy = Policy(attempts=None, base_delay=4, multiplier=1, jitter="none")
        with suppress(ConnectionError), scope(max_time=10):
            await policy.acall(fail)
        with suppress(ConnectionError):
            await policy.replace(max_time=10).acall(fail)
        return trio.current_time()

    assert trio.run(main, clock=trio.testing.MockClock(autojump_threshold=0)) == 16
    assert work.calls == 6


def test_a_scope_can_be_left_in_another_context():
    # As FastAPI does with a dependency that is a sync generator.
    limits, first = scope(max_time=9), contextvars.copy_context()
    first.run(limits.__enter__)
    contextvars.copy_context().run(limits.__exit__)
    assert first.run(time_left) is None


def test_a_respawning_task_builds_no_chain():
    async def generation(n, done):
        with scope(max_time=9):
            if n:
                tasks.append(asyncio.create_task(generation(n - 1, done)))
            else:
                done.set_result(current_level().parent)

    async def main():
        await generation(50, done := asyncio.Future())
        return await done

    tasks = []
    assert asyncio.run(main()) is ROOT


@pytest.mark.parametrize(
    "setting", [{"cancel": True}, {"max_time": -1}, {"total_retries": -1}, {"shield": "yes"}]
)
def test_a_bad_limit_is_named(setting):
    with pytest.raises((TypeError, ValueError), match=next(iter(setting))):
        scope(**setting)


@pytest.mark.parametrize("wait", ["backoff", "rate limit", "bulkhead"])
def test_a_cancel_stops_sleepers_even_if_the_scope_ends_before_they_wake(loop, wait):
    decorate, outcome = {
        "backoff": (retrying(base_delay=3600, max_delay=3600, jitter="none"), ConnectionError),
        "rate limit": (RateLimit(1, per=3600), "ok"),
        "bulkhead": (Bulkhead(1, max_wait=None), Pause(0.2)),
    }[wait]
    token, work, stopped = CancelToken(), Script(outcome), []
    call = decorate(loop.function(work))

    async def task():
        try:
            await call()
        except Aborted:
            stopped.append(1)

    async def main():
        async with anyio.create_task_group() as group:
            with scope(cancel=token):
                for _ in range(3):
                    group.start_soon(task)
                await anyio.wait_all_tasks_blocked()
                token.cancel()

    Simulated(loop.name).run(main)
    assert (work.calls, len(stopped)) == ((3, 3) if wait == "backoff" else (1, 2))


def test_a_deadline_can_be_set_while_another_thread_is_importing_trio(monkeypatch):
    monkeypatch.delattr(trio, "lowlevel")
    with scope(max_time=9):
        assert 0 < time_left() <= 9


def test_the_innermost_open_scope_that_gives_a_priority_decides():
    assert priority() == 0
    with scope(priority=5):
        with scope(max_time=1), scope(shield=True):
            assert priority() == 5
        with scope(priority=0):
            assert priority() == 0
        with scope(priority=-2):
            assert priority() == -2
            outliving = contextvars.copy_context()
        assert outliving.run(priority) == 5
    assert outliving.run(priority) == 0


@pytest.mark.parametrize("bad", [1.5, "high", True])
def test_a_priority_is_a_whole_number(bad):
    with pytest.raises(TypeError, match="priority must be a whole number"):
        scope(priority=bad)


def test_nested_scopes_take_linear_memory():
    def bytes_each(depth):
        with ExitStack() as stack:
            tracemalloc.start()
            stack.callback(tracemalloc.stop)
            for _ in range(depth):
                stack.enter_context(scope(cancel=CancelToken(), max_time=60))
            return tracemalloc.get_traced_memory()[0] / depth

    assert bytes_each(3000) < 1.5 * bytes_each(300)


@pytest.mark.parametrize("cancelled", [0, 15, 16, 17, 39])
def test_a_token_at_any_depth_stops_a_first_attempt(way, cancelled):
    tokens, work = [CancelToken() for _ in range(40)], Script(attempt_number)
    with ExitStack() as stack:
        for token in tokens:
            stack.enter_context(scope(cancel=token))
        assert way.call(POLICY, work) == 1
        tokens[cancelled].cancel()
        with pytest.raises(Aborted):
            way.call(POLICY, work)
    assert work.calls == 1


@pytest.mark.parametrize(("ending", "shielded"), [("left", True), ("dropped", False)])
def test_a_shield_covers_what_outlives_it_only_if_it_was_left(ending, shielded):
    token, shield = CancelToken(), scope(shield=True)
    with scope(cancel=token):
        token.cancel()
        outliving = contextvars.copy_context()
        outliving.run(shield.__enter__)
        if ending == "left":
            shield.__exit__()
        del shield
        work = Script("ok")
        with suppress(Aborted):
            outliving.run(POLICY.call, work)
    assert bool(work.calls) is shielded


def test_a_scope_can_be_used_again_but_not_inside_itself():
    limits = scope(max_time=1000)
    for _ in range(2):
        with limits:
            with pytest.raises(RuntimeError, match="in use"), limits:
                pass
            assert time_left() > 0
        assert time_left() is None


def test_a_call_that_loses_the_race_for_the_last_retry_spends_none():
    loser, winner, later = (Script(ConnectionError) for _ in range(3))

    def fail(work, **settings):
        with suppress(ConnectionError):
            Policy(attempts=9, base_delay=0, **settings).call(work)

    with scope(total_retries=3):
        with scope(total_retries=1):
            fail(loser, delay_hint=lambda error: fail(winner))  # While the loser is deciding.
        fail(later)
    assert (loser.calls, winner.calls, later.calls) == (1, 2, 3)
