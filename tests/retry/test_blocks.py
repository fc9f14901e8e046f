import gc

import anyio
import pytest

from anyretry import Bulkhead, Hedge, Policy, Rejected, Timeout, attempt_number, retrying
from tests.support.ways import Script, Way, as_block

POLICY = Policy(base_delay=0)


def test_each_loop_has_its_own_state(loop):
    seen = {"steady": [], "flaky": []}

    async def task(name, work):
        async for attempt in POLICY:
            with attempt:
                await anyio.sleep(0)
                seen[name].append((attempt.number, attempt_number()))
                work()

    async def main():
        async with anyio.create_task_group() as group:
            group.start_soon(task, "flaky", Script(ConnectionError, "ok"))
            group.start_soon(task, "steady", Script("ok"))

    loop.run(main)
    assert seen == {"steady": [(1, 1)], "flaky": [(1, 1), (2, 2)]}


def test_an_attempt_must_be_entered_exactly_once():
    with pytest.raises(RuntimeError, match="with attempt"):
        for _ in POLICY:
            pass
    with pytest.raises(RuntimeError, match="once"):
        for attempt in POLICY:
            with attempt, attempt:
                pass


def test_a_dropped_error_is_logged(caplog):
    for attempt in POLICY:
        with attempt:
            raise ConnectionError("hunter2")
        break
    [record] = caplog.records
    assert record.levelname == "ERROR"
    assert "test_a_dropped_error_is_logged" in record.message
    assert "ConnectionError" in record.message
    assert "hunter2" not in record.message


def test_leaving_from_inside_drops_nothing(caplog):
    for attempt in POLICY:
        with attempt:
            if attempt.number == 1:
                raise ConnectionError
            break
    assert (attempt_number(), caplog.records) == (1, [])


def test_a_rejection_ends_the_loop_even_if_retry_on_names_it(runtime):
    bulkhead, work = Bulkhead(1), Script("ok")
    policy = POLICY.replace(retry_on=Rejected, guards=[bulkhead])
    with pytest.raises(Rejected):
        bulkhead(Way(runtime, as_block).call)(policy, work)
    assert (work.calls, bulkhead.in_flight) == (0, 0)


def test_a_hook_cannot_end_the_loop_quietly(runtime):
    stop = StopAsyncIteration if runtime.is_async else StopIteration
    policy = POLICY.replace(before_retry=Script(stop))
    with pytest.raises(RuntimeError, match=f"before_retry raised {stop.__name__}"):
        Way(runtime, as_block).call(policy, Script(ConnectionError))


@pytest.mark.parametrize(
    "setting", [{"retry_on_result": bool}, {"guards": [Timeout(1)]}, {"guards": [Hedge(1)]}]
)
def test_what_a_block_or_a_generator_cannot_honour_is_refused(setting):
    def rows():
        yield

    for misuse in iter, aiter, lambda policy: retrying(policy)(rows):
        with pytest.raises(TypeError, match="cannot work on"):
            misuse(Policy(**setting))


def test_a_mixture_that_would_block_the_event_loop_is_refused(loop):
    async def plain_for():
        for attempt in POLICY:
            async with attempt:
                pass

    async def plain_with():
        async for attempt in Policy(guards=[Bulkhead(1)]):
            with attempt:
                pass

    for mistake, advice in (plain_for, "async for"), (plain_with, "async with"):
        with pytest.raises(TypeError, match=advice):
            loop.run(mistake)


@pytest.mark.parametrize("leaving", [KeyboardInterrupt, KeyError])
def test_an_exception_between_attempts_is_not_taken_for_a_break(runtime, caplog, leaving):
    interrupt = Script(leaving)

    def block():
        for attempt in POLICY:
            with attempt:
                raise ConnectionError
            interrupt()

    async def async_block():
        async for attempt in POLICY:
            async with attempt:
                raise ConnectionError
            interrupt()

    with pytest.raises(leaving):
        runtime.run(async_block if runtime.is_async else block)
    gc.collect()
    assert caplog.records == []


@pytest.mark.parametrize("where", ["on_event", "rng", "before_retry"])
def test_nor_is_an_interrupt_in_the_loops_own_steps(runtime, caplog, where):
    policy = Policy(base_delay=1e-6, **{where: Script(KeyboardInterrupt)})
    with pytest.raises(KeyboardInterrupt):
        Way(runtime, as_block).call(policy, Script(ConnectionError))
    gc.collect()
    assert caplog.records == []


def test_a_return_after_the_block_is_reported(runtime, caplog):
    def block():
        for attempt in POLICY:
            with attempt:
                raise ConnectionError
            return attempt.number

    async def async_block():
        async for attempt in POLICY:
            async with attempt:
                raise ConnectionError
            return attempt.number

    runtime.run(async_block if runtime.is_async else block)
    assert "left with a retry pending" in caplog.text
