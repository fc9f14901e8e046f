"""Where `testing.inject` gets at an attempt: inside every guard, just before the callable.

Whoever calls these asks `if injections:` first, so nothing here runs in production.
"""

from collections.abc import AsyncGenerator, Awaitable
from typing import Any

from anyretry._admission.call import Target
from anyretry._admission.waits import Waits, await_through, wait_through
from anyretry._scopes.scope import injections
from anyretry._values.callables import Function, Kind, innermost, kind_of


def strike(target: Target) -> None:
    wait_through(_faults(target, False))


async def astrike(target: Target, is_hedged: bool = False) -> None:
    await await_through(_faults(target, is_hedged))


def _faults(target: Target, is_hedged: bool) -> Waits[None]:
    for injection in tuple(injections):
        yield from injection(target, is_hedged)


def faulty(attempt: Function, target: Target, is_hedged: bool = False) -> Function:
    def call(*args: Any, **kwargs: Any) -> Any:
        strike(target)
        return attempt(*args, **kwargs)

    async def async_call(*args: Any, **kwargs: Any) -> Any:
        await astrike(target, is_hedged)
        return await attempt(*args, **kwargs)

    # A sync decorator may hide an async function, whose event loop must not be blocked. But with
    # no loop here, it must be one that runs the function to its end.
    is_hidden = kind_of(innermost(target.fn)) is Kind.ASYNC and _is_in_a_task()
    return async_call if target.is_async or is_hidden else call


def _is_in_a_task() -> bool:
    import anyio

    try:
        anyio.get_current_task()
    except RuntimeError:
        return False
    return True


def faulty_stream(source: Any, target: Target) -> Any:
    """Strike a generator that has yet to start."""
    if target.is_async:
        return _FaultyStart(source, target)
    strike(target)
    return source


class _FaultyStart:
    def __init__(self, source: AsyncGenerator[Any, Any], target: Target) -> None:
        self._source, self._target, self._has_started = source, target, False
        self.athrow, self.aclose = source.athrow, source.aclose

    def __anext__(self) -> Awaitable[Any]:
        return self.asend(None)

    def asend(self, value: object) -> Awaitable[Any]:
        step = self._source.asend(value)
        return step if self._has_started else self._first(step)

    async def _first(self, step: Any) -> Any:
        self._has_started = True
        try:
            await astrike(self._target)
        except BaseException:
            step.close()
            raise
        return await step
