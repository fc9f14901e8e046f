"""Generators that pass on another generator's items, and start it again if told to."""

import sys
from collections.abc import AsyncGenerator, Awaitable, Callable, Generator
from typing import Any, Protocol

from anyretry._values.callables import Args, Function, Kind, Kwargs


class Supervisor(Protocol):
    """The decisions for one stream."""

    def connect(self) -> Any:
        """Make the generator for one attempt."""

    def begin(self) -> None:
        """Wait until an attempt may start."""

    async def abegin(self) -> None: ...

    def progressed(self) -> None:
        """Hear that an attempt has made its first item."""

    def succeeded(self) -> None: ...

    def failed(self, error: BaseException, last_item: object) -> bool:
        """Tell whether to begin again."""

    def close(self) -> None:
        """Let go of whatever is still held, with no verdict."""


def relay(kind: Kind, start: Callable[[Args, Kwargs], Supervisor]) -> Function:
    def stream(*args: Any, **kwargs: Any) -> Generator[Any, Any, Any]:
        supervisor, item, thrown_in = start(args, kwargs), None, False
        try:
            while True:
                supervisor.begin()
                try:
                    source = supervisor.connect()
                    item = next(source)
                    supervisor.progressed()
                    while True:
                        try:
                            sent = yield item
                        except GeneratorExit:
                            thrown_in = True
                            source.close()
                            raise
                        except BaseException as error:
                            thrown_in = True
                            item = source.throw(error)
                            thrown_in = False
                        else:
                            item = next(source) if sent is None else source.send(sent)
                except StopIteration as stop:
                    supervisor.succeeded()
                    return stop.value
                except BaseException as error:
                    if thrown_in or not supervisor.failed(error, item):
                        raise
        finally:
            supervisor.close()

    async def async_stream(*args: Any, **kwargs: Any) -> AsyncGenerator[Any, Any]:
        supervisor, item, thrown_in = start(args, kwargs), None, False
        try:
            while True:
                await supervisor.abegin()
                try:
                    source = supervisor.connect()
                    item = await _first_step(source)
                    supervisor.progressed()
                    while True:
                        try:
                            sent = yield item
                        except GeneratorExit:
                            thrown_in = True
                            await source.aclose()
                            raise
                        except BaseException as error:
                            thrown_in = True
                            item = await source.athrow(error)
                            thrown_in = False
                        else:
                            item = await source.asend(sent)
                except StopAsyncIteration:
                    supervisor.succeeded()
                    return
                except BaseException as error:
                    if thrown_in or not supervisor.failed(error, item):
                        raise
        finally:
            supervisor.close()

    return stream if kind is Kind.GENERATOR else async_stream


def _first_step(source: AsyncGenerator[Any, Any]) -> Awaitable[Any]:
    """Start a generator unknown to the event loop, which would race its relay to close it."""
    hooks = sys.get_asyncgen_hooks()
    sys.set_asyncgen_hooks(None, lambda generator: None)
    try:
        return anext(source)
    finally:
        sys.set_asyncgen_hooks(*hooks)
