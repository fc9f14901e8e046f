"""Cancellation by the event loop, which clean-up code can disguise."""

import asyncio

import anyio
import pytest

from anyretry import CircuitBreaker, Policy, fallback, retrying
from tests.support.ways import FORMS, Script, story

ANYTHING = Policy(base_delay=0, attempts=4, retry_on=lambda error: True)
every_form = pytest.mark.parametrize("form", FORMS)


async def converts():
    try:
        await anyio.sleep(3600)
    finally:
        raise ConnectionError


async def under_native_timeout(fn):
    async with asyncio.timeout(0.01):
        return await fn()


async def under_cancel_scope(fn):
    with anyio.fail_after(0.01):
        return await fn()


cancellers = pytest.mark.parametrize(
    ("backend", "cancel"),
    [
        ("asyncio", under_native_timeout),
        ("asyncio", under_cancel_scope),
        ("trio", under_cancel_scope),
    ],
)


@every_form
@cancellers
def test_clean_up_that_converts_the_cancellation(form, backend, cancel, events):
    breaker = CircuitBreaker(min_calls=1)
    with pytest.raises(ConnectionError):
        anyio.run(cancel, form(ANYTHING.replace(guards=[breaker]), converts), backend=backend)
    assert (story(events), breaker.state) == (["cancelled"], "closed")


@cancellers
def test_a_fallback_does_not_hide_it(backend, cancel):
    with pytest.raises(ConnectionError):
        anyio.run(cancel, fallback(Script("hidden"))(converts), backend=backend)


@cancellers
def test_a_child_task_that_converts_it(backend, cancel, events):
    @retrying(ANYTHING)
    async def parent():
        async with anyio.create_task_group() as group:
            group.start_soon(converts)

    with pytest.raises(BaseExceptionGroup):
        anyio.run(cancel, parent, backend=backend)
    assert "retry" not in story(events)


@every_form
@cancellers
@pytest.mark.parametrize("delay", [0, 3600])
def test_a_backoff_can_be_cancelled_even_at_zero_delay(form, backend, cancel, delay):
    async def fail():
        raise ConnectionError

    policy = Policy(attempts=None, base_delay=delay, max_delay=delay)
    with pytest.raises(TimeoutError):
        anyio.run(cancel, form(policy, fail), backend=backend)


@every_form
@pytest.mark.parametrize("failure", ["an error", "an inner timeout"])
def test_retries_work_in_clean_up_after_a_cancel(form, failure):
    calls = []

    async def flush():
        calls.append(1)
        if len(calls) < 3 and failure == "an error":
            raise ConnectionError
        async with asyncio.timeout(0.001):
            await asyncio.sleep(3600 if len(calls) < 3 else 0)

    async def worker():
        try:
            await asyncio.sleep(3600)
        finally:
            await form(ANYTHING, flush)()

    with pytest.raises(TimeoutError):
        asyncio.run(under_native_timeout(worker))
    assert len(calls) == 3


def test_a_failed_task_group_is_no_cancellation():
    work = Script(ConnectionError, ConnectionError, "ok")

    async def child():
        work()

    @retrying(base_delay=0)
    async def parent():
        async with asyncio.TaskGroup() as group:
            group.create_task(child())

    asyncio.run(parent())
    assert work.calls == 3


@pytest.mark.parametrize("how", ["timeout", "wait_for", "by hand"])
def test_clean_up_that_ends_in_a_timeout(how, events):
    @retrying(ANYTHING)
    async def call():
        try:
            await asyncio.sleep(1)
        finally:
            if how == "by hand":
                raise TimeoutError
            async with asyncio.timeout(0.001 if how == "timeout" else None):
                await asyncio.wait_for(asyncio.sleep(9), 0.001 if how == "wait_for" else None)

    with pytest.raises(TimeoutError):
        asyncio.run(under_native_timeout(call))
    assert story(events) == ["cancelled"]


def test_a_block_retries_in_the_very_frame_that_handles_a_cancel():
    work = Script(ConnectionError, "ok")

    async def worker():
        try:
            await asyncio.sleep(3600)
        finally:
            async for attempt in ANYTHING:
                async with attempt:
                    work()

    with pytest.raises(TimeoutError):
        asyncio.run(under_native_timeout(worker))
    assert work.calls == 2
