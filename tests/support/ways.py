"""Ways to run one scenario: each form of retrying, sync, on asyncio and on trio.

A scenario's work is a plain function. A runtime makes it async where need be, and runs the call to
its end, so that every test reads as sync code.
"""

import functools
import inspect
import time
from dataclasses import dataclass

import anyio

from anyretry import retrying


@dataclass(frozen=True)
class Pause:
    """Returned by a scenario's work: sleep in the runtime's own way, then return `then()`."""

    seconds: float
    then: object = lambda: None


@dataclass(frozen=True)
class Runtime:
    name: str

    @property
    def is_async(self):
        return self.name != "sync"

    def function(self, work):
        def fn(*args, **kwargs):
            if isinstance(result := work(*args, **kwargs), Pause):
                time.sleep(result.seconds)
                return result.then()
            return result

        async def async_fn(*args, **kwargs):
            if isinstance(result := work(*args, **kwargs), Pause):
                await anyio.sleep(result.seconds)
                return result.then()
            return result

        return async_fn if self.is_async else fn

    def generator(self, rows):
        async def async_rows(*args, **kwargs):
            source = rows(*args, **kwargs)
            step, value = source.send, None
            try:
                while True:
                    try:
                        item = step(value)
                    except StopIteration:
                        return
                    try:
                        step, value = source.send, (yield item)
                    except Exception as error:
                        step, value = source.throw, error
            finally:
                source.close()

        return functools.wraps(rows)(async_rows) if self.is_async else rows

    def run(self, fn, /, *args, **kwargs):
        if not self.is_async:
            return fn(*args, **kwargs)
        errors = []

        async def main():
            try:
                return await fn(*args, **kwargs)
            except BaseException as error:  # Kept from the loop, which would make cycles of it.
                errors.append(error)

        result = self._run_loop(main)
        if errors:
            raise errors.pop()
        return result

    def _run_loop(self, main):
        return anyio.run(main, backend=self.name)

    def call(self, decorate, work, /, *args, **kwargs):
        return self.run(decorate(self.function(work)), *args, **kwargs)

    def consume(self, consumer, stream):
        """Run `async def consumer(reader)` over a sync or async stream."""
        if self.is_async:
            return self.run(consumer, stream)
        try:
            consumer(_AsyncFace(stream)).send(None)
        except StopIteration as done:
            return done.value

    def drain(self, stream, into=None):
        async def consumer(reader):
            items = [] if into is None else into
            async for item in reader:
                items.append(item)
            return items

        return self.consume(consumer, stream)


class _AsyncFace:
    def __init__(self, generator):
        self._generator = generator

    def __aiter__(self):
        return self

    async def __anext__(self):
        return await self.asend(None)

    async def asend(self, value):
        try:
            return self._generator.send(value)
        except StopIteration:
            raise StopAsyncIteration from None

    async def athrow(self, error):
        return self._generator.throw(error)

    async def aclose(self):
        self._generator.close()


def as_function(policy, fn):
    return retrying(policy)(fn)


def _method_calling(fn):
    def get(self, *args, **kwargs):
        return fn(*args, **kwargs)

    async def async_get(self, *args, **kwargs):
        return await fn(*args, **kwargs)

    return async_get if inspect.iscoroutinefunction(fn) else get


def as_method(policy, fn):
    return type("Adapter", (), {"get": retrying(policy)(_method_calling(fn))})().get


def as_policy_from(policy, fn):
    get = retrying(policy_from=lambda self: self.policy)(_method_calling(fn))
    return type("Adapter", (), {"get": get, "policy": policy})().get


def as_proxy(policy, fn):
    return policy.proxy(type("Client", (), {"get": _method_calling(fn)})(), "get").get


def as_call(policy, fn):
    return functools.partial(policy.acall if inspect.iscoroutinefunction(fn) else policy.call, fn)


def as_block(policy, fn):
    def block():
        for attempt in policy:
            with attempt:
                return fn()

    async def async_block():
        async for attempt in policy:
            async with attempt:
                return await fn()

    return async_block if inspect.iscoroutinefunction(fn) else block


def as_generator(policy, fn):
    @retrying(policy)
    def rows(*args, **kwargs):
        yield fn(*args, **kwargs)

    def only_row(*args, **kwargs):
        [row] = rows(*args, **kwargs)
        return row

    return only_row


def as_async_generator(policy, fn):
    @retrying(policy)
    async def rows(*args, **kwargs):
        yield await fn(*args, **kwargs)

    async def only_row(*args, **kwargs):
        [row] = [row async for row in rows(*args, **kwargs)]
        return row

    return only_row


def as_stream(policy, fn):
    return (as_async_generator if inspect.iscoroutinefunction(fn) else as_generator)(policy, fn)


CALL_FORMS = [as_function, as_method, as_policy_from, as_proxy, as_call]
FORMS = [*CALL_FORMS, as_stream, as_block]


@dataclass(frozen=True)
class Way:
    runtime: Runtime
    form: object

    def call(self, policy, work, /, *args, **kwargs):
        return self.runtime.call(functools.partial(self.form, policy), work, *args, **kwargs)


class Script:
    """Work that raises or returns each of its outcomes in turn, and then repeats the last."""

    def __init__(self, *outcomes):
        self.outcomes, self.calls = outcomes, 0

    def __call__(self, *args, **kwargs):
        self.calls += 1
        outcome = self.outcomes[min(self.calls, len(self.outcomes)) - 1]
        if isinstance(outcome, BaseException | type):
            raise outcome
        return outcome() if callable(outcome) else outcome


class HTTPError(Exception):
    def __init__(self, status, **headers):
        self.status_code = status
        self.headers = {name.replace("_", "-"): value for name, value in headers.items()}


class Response:
    def __init__(self, status, **headers):
        vars(self).update(vars(HTTPError(status, **headers)))


def story(events):
    return [event.reason or event.kind for event in events]
