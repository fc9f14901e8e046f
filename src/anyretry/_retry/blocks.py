"""Retrying a block: `for attempt in policy: with attempt: ...`."""

import sys
from contextlib import AsyncExitStack, ExitStack
from opcode import opname
from types import CodeType, FrameType, TracebackType
from typing import Self

from anyretry._admission.call import Target
from anyretry._admission.faults import astrike, strike
from anyretry._admission.passage import Passage
from anyretry._events.log import logger, printable
from anyretry._retry.prepare import aprepare, check_fits, prepare
from anyretry._retry.run import Run
from anyretry._retry.settings import Settings
from anyretry._scopes.scope import injections
from anyretry._values.callables import name_of
from anyretry._waiting.runtimes import cancel_requests


class Attempt:
    """One pass through a block. Enter it with ``with`` or ``async with``."""

    __slots__ = ("_entered", "_error_type", "_is_early", "_passage", "_run", "number")

    def __init__(self, run: Run) -> None:
        self.number: int = run.attempt
        """Counting from 1."""
        self._run = run
        self._entered = self._is_early = False
        self._passage: Passage | None = None
        self._error_type: type[BaseException] | None = None

    def __enter__(self) -> Self:
        if self._run.is_async and self._run.policy.guards:
            raise TypeError("this policy's guards may wait, so write `async with attempt`")
        if passage := self._begin():
            try:
                passage.begin()
            except BaseException as error:  # `with` cannot skip its body, so this ends the loop.
                self._run.give_up(error)
                raise
        return self

    async def __aenter__(self) -> Self:
        if not self._run.is_async:
            raise TypeError("a plain `for` would block the event loop; write `async for attempt`")
        if passage := self._begin():
            try:
                await passage.abegin()
            except BaseException as error:
                self._run.give_up(error)
                raise
        return self

    def _begin(self) -> Passage | None:
        if self._entered:
            if self._is_early:
                self._is_early = False
                return None
            raise RuntimeError("an attempt can be entered once; take the next one from the loop")
        self._entered = True
        run = self._run
        run.begin()
        if run.policy.guards:
            self._passage = Passage(
                run.policy._plan(run.is_async), Target(run.fn, run.is_async, run.policy), (), {}
            )
        return self._passage

    def _survives(self) -> bool:
        """Enter early and meet any injected fault, since `with` could not skip its body for one."""
        with ExitStack() as stack:
            stack.enter_context(self)
            strike(Target(self._run.fn, False, self._run.policy))
            stack.pop_all()
            self._is_early = True
        return self._is_early

    async def _asurvives(self) -> bool:
        async with AsyncExitStack() as stack:
            await stack.enter_async_context(self)
            await astrike(Target(self._run.fn, True, self._run.policy))
            stack.pop_all()
            self._is_early = True
        return self._is_early

    def __exit__(
        self,
        cls: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> bool:
        if self._passage is not None:
            try:
                self._passage.end(error)
            finally:
                self._run.end()
        if error is None:
            self._run.succeeded()
            return False
        self._error_type = cls
        return self._run.failed(error)

    async def __aexit__(
        self,
        cls: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> bool:
        return self.__exit__(cls, error, traceback)


class Attempts:
    """One loop. It holds nothing between attempts, since it is never told of a `break`."""

    __slots__ = ("_last", "_run")

    def __init__(self, policy: Settings, place: CodeType, is_async: bool) -> None:
        self._last: Attempt | None = None
        check_fits(policy, "a block")
        self._run = Run(policy, place, (), {}, is_async)
        if is_async:  # A block may share its frame with an `except CancelledError` around it.
            self._run.cancel_requests = cancel_requests()
        policy._arrive()

    def __iter__(self) -> Self:
        return self

    def __aiter__(self) -> Self:
        return self

    def __next__(self) -> Attempt:
        while True:
            if self._last is not None:
                if not self._goes_on(self._last):
                    raise StopIteration
                try:
                    prepare(self._run)
                except StopIteration as error:  # Which would end the loop as if all were well.
                    raise RuntimeError("before_retry raised StopIteration") from error
                finally:
                    self._run.close()
            self._last = Attempt(self._run)
            if not injections or self._last._survives():
                return self._last

    async def __anext__(self) -> Attempt:
        while True:
            if self._last is not None:
                if not self._goes_on(self._last):
                    raise StopAsyncIteration
                try:
                    await aprepare(self._run)
                except StopAsyncIteration as error:
                    raise RuntimeError("before_retry raised StopAsyncIteration") from error
                finally:
                    self._run.close()
            self._last = Attempt(self._run)
            if not injections or await self._last._asurvives():
                return self._last

    def _goes_on(self, last: Attempt) -> bool:
        if not last._entered:
            raise RuntimeError("the attempt was never entered; put the work in `with attempt:`")
        last._error_type = None
        return self._run.delay is not None

    def __del__(self) -> None:
        last = self._last
        if last is not None and last._error_type is not None and self._run.delay is not None:
            self._run.close()
            if _is_raising(sys._getframe().f_back, self._run.fn):
                return  # The caller gets that exception, so nothing looks like a success.
            logger.error(
                "%s: the loop was left with a retry pending, so a %s was dropped; "
                "move the `break` or `return` inside `with attempt`",
                printable(self._run.policy.name or name_of(self._run.fn)),
                last._error_type.__qualname__,
            )


def _is_raising(frame: FrameType | None, place: CodeType) -> bool:
    """Tell whether an exception is taking a frame out of its loop. `break` and `return` pop it."""
    if frame is None or frame.f_code is not place:
        return False
    return opname[place.co_code[frame.f_lasti]] not in ("POP_TOP", "POP_ITER")
