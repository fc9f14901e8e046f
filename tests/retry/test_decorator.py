"""A decorated callable is as good as the original."""

import copy
import functools
import inspect
import multiprocessing
import pickle
import weakref
from concurrent.futures import ProcessPoolExecutor
from unittest import mock

import anyio
import httpx
import pydantic
import pytest
import wrapt
from fastapi import Depends, FastAPI

from anyretry import (
    Bulkhead,
    CircuitBreaker,
    Policy,
    Timeout,
    attempt_number,
    fallback,
    retrying,
)
from tests.support.processes import python, script
from tests.support.ways import Script

POLICY = Policy(base_delay=0)


def second_attempt(value):
    if attempt_number() == 1:
        raise ConnectionError
    return value


@retrying(POLICY)
def double(number: "int", *, times: int = 2) -> int:
    """Multiply."""
    return second_attempt(number * times)


class Adapter:
    @retrying(POLICY)
    def method(self, value):
        return second_attempt((type(self), value))

    @retrying(POLICY)
    @classmethod
    def above_classmethod(cls, value):
        return second_attempt((cls, value))

    @classmethod
    @retrying(POLICY)
    def below_classmethod(cls, value):
        return second_attempt((cls, value))

    @retrying(POLICY)
    @staticmethod
    def above_staticmethod(value):
        return second_attempt((Child, value))

    @staticmethod
    @retrying(POLICY)
    def below_staticmethod(value):
        return second_attempt((Child, value))

    @retrying(POLICY)
    def oddly_named(this, value):
        return second_attempt((type(this), value))

    @property
    @retrying(POLICY)
    def size(self):
        return second_attempt(3)


class Child(Adapter):
    pass


@pytest.mark.parametrize("name", [n for n in vars(Adapter) if n[0] != "_" and n != "size"])
def test_methods_bind_and_pickle(name):
    bound = getattr(Child(), name)
    for method in bound, pickle.loads(pickle.dumps(bound)), copy.deepcopy(bound):
        assert method(7) == (Child, 7)
    assert list(inspect.signature(bound).parameters) == ["value"]


def test_a_property_and_an_unbound_call():
    assert Adapter().size == 3
    assert Adapter.method(Child(), 1) == (Child, 1)


def test_somebody_elses_descriptor_binds_in_its_own_way():
    class Labelled:
        def __get__(self, instance, owner):
            return self if instance is None else functools.partial(self, instance.label)

        def __call__(self, label="none"):
            return second_attempt(label)

    class Client:
        label = "mine"
        labelled = retrying(POLICY)(Labelled())
        builtin = retrying(POLICY)(abs)

    assert (Client().labelled(), Client.labelled(), Client().builtin(-1)) == ("mine", "none", 1)


def test_looks_like_the_original():
    original = double.__wrapped__
    assert isinstance(double, wrapt.FunctionWrapper)
    assert isinstance(vars(Adapter)["method"], wrapt.FunctionWrapper)
    assert (double.__name__, double.__doc__, double.__module__) == ("double", "Multiply.", __name__)
    for describe in inspect.signature, inspect.getfullargspec, inspect.getfile, inspect.getsource:
        assert describe(double) == describe(original)
    assert inspect.signature(double, eval_str=True).parameters["number"].annotation is int


@pytest.mark.parametrize("decorate", [retrying, CircuitBreaker(), retrying(policy_from=id)])
def test_keeps_its_kind(decorate):
    def plain(self): ...
    async def coroutine(self): ...
    def generator(self):
        yield

    async def async_generator(self):
        yield

    tests = inspect.iscoroutinefunction, inspect.isgeneratorfunction, inspect.isasyncgenfunction
    for fn in plain, coroutine, generator, async_generator:
        wrapped = decorate(fn)
        for candidate in wrapped, wrapped.__get__(object()):
            assert [test(candidate) for test in tests] == [test(fn) for test in tests]


def test_a_coroutine_bears_the_originals_name():
    @retrying
    async def fetch(): ...

    coroutine = fetch()
    coroutine.close()
    assert coroutine.__qualname__ == fetch.__qualname__


def test_weak_methods_autospec_and_marks():
    adapter = Adapter()
    assert weakref.WeakMethod(adapter.method)()(1) == (Adapter, 1)
    fake = mock.create_autospec(Adapter, instance=True)
    fake.method(1)
    for wrong in fake.method, mock.create_autospec(double):
        with pytest.raises(TypeError):
            wrong()
    assert double.__annotations__ == double.__wrapped__.__annotations__ != {}

    class Admin:
        @retrying
        def action(self): ...

        action.label = "Export"

    assert Admin.action.label == Admin().action.label == "Export"


def test_partials_and_callable_objects(runtime):
    fn = runtime.function(second_attempt)

    class Sync:
        def __call__(self, value):
            return fn(value)

    class Async:
        async def __call__(self, value):
            return await fn(value)

    guarded = retrying(POLICY, guards=[Bulkhead(1)])
    assert runtime.run(guarded(functools.partial(fn, 1))) == 1
    assert runtime.run(guarded(Async() if runtime.is_async else Sync()), 2) == 2


def test_another_wrapt_decorator_still_gets_its_instance():
    @wrapt.decorator
    def with_instance(wrapped, instance, args, kwargs):
        return instance, wrapped(*args, **kwargs)

    class Client:
        policy = POLICY

        @retrying(policy_from=lambda self: self.policy)
        @with_instance
        def get(self):
            return second_attempt(1)

        @retrying(POLICY)
        @with_instance
        @classmethod
        def make(cls):
            return second_attempt(2)

    client = Client()
    assert (client.get(), Client.make()) == ((client, 1), (Client, 2))


def test_a_plain_function_that_returns_a_coroutine_is_retried_as_async(loop):
    work = Script(ConnectionError, ConnectionError, "ok")
    fn = loop.function(work)
    for policy in POLICY, POLICY.replace(max_time=60):
        work.calls = 0
        assert loop.run(retrying(policy)(lambda: fn())) == "ok"
    for guard in CircuitBreaker(), Timeout(1, sync="cooperative"):
        with pytest.raises(TypeError, match="acall"):
            retrying(retry_on=Exception, guards=[guard])(lambda: fn())()


def test_acall_takes_any_awaitable_and_nothing_else(loop):
    class Request:
        def __await__(self):
            return loop.function(second_attempt)("ok").__await__()

    assert loop.run(POLICY.acall, Request) == "ok"
    work = Script("done")
    with pytest.raises(TypeError, match="use call"):
        loop.run(POLICY.replace(retry_on=Exception).acall, work)
    assert work.calls == 1


def test_stop_iteration_comes_out_as_itself():
    with pytest.raises(StopIteration):
        POLICY.call(Script(ConnectionError, StopIteration))


def test_policy_from_is_read_at_each_call_and_can_be_changed(events):
    class Client:
        @retrying(policy_from=lambda self: self.policy, name="changed")
        def get(self):
            return second_attempt("ok")

    client = Client()
    client.policy = Policy(attempts=1)
    with pytest.raises(ConnectionError):
        client.get()
    client.policy = POLICY
    assert client.get() == "ok"
    assert {(event.name, event.instance) for event in events} == {("changed", client)}
    client.policy = None
    with pytest.raises(TypeError, match="must return a Policy"):
        client.get()


async def async_hook(event): ...


@pytest.mark.parametrize(
    ("mistake", "advice"),
    [
        (lambda: retrying(KeyError), r"retry_on=KeyError"),
        (lambda: retrying((KeyError, OSError)), r"retry_on=\(KeyError, OSError\)"),
        (lambda: retrying(5), "attempts=5"),
        (lambda: retrying(Bulkhead(1)), "guards="),
        (lambda: retrying(Adapter), "on the methods"),
        (lambda: retrying(Policy), "on the methods|Policy"),
        (lambda: retrying(property(id)), "directly above"),
        (lambda: retrying(POLICY, policy_from=id), "not both"),
        (lambda: retrying(policy_from=id, attemps=1), "did you mean attempts"),
        (lambda: retrying(resume=dict)(second_attempt), "for generators"),
        (lambda: retrying(before_retry=async_hook)(second_attempt), "before_retry is async"),
        (
            lambda: POLICY.replace(before_retry=lambda e: async_hook(e)).call(second_attempt, 1),
            "before_retry is async",
        ),
        (lambda: retrying(policy_from=id)(second_attempt)(value=1), "a positional argument"),
        (lambda: POLICY.call(7), "pass a function"),
        (lambda: fallback(KeyError), "on=KeyError"),
    ],
)
def test_a_mistake_shows_the_right_spelling(mistake, advice):
    with pytest.raises(TypeError, match=advice):
        mistake()


def test_a_process_pool():
    by_value = retrying(POLICY)(second_attempt)
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        futures = [pool.submit(fn, 4) for fn in (double, by_value, Adapter().method)]
        assert [future.result() for future in futures] == [8, 4, (Adapter, 4)]


def test_cloudpickle_keeps_the_decorators(tmp_path):
    script(
        """
        import sys, cloudpickle
        from anyretry import *

        policy = Policy(base_delay=0, cancel=CancelToken(), guards=[Bulkhead(5)])
        def flaky():
            if attempt_number() < 3:
                raise ConnectionError
            return attempt_number()

        @fallback(lambda error, n: "fell back")
        @retrying(policy)
        def recursive(n=1):
            return recursive(n - 1) if n else flaky()

        @retrying(policy)
        async def coroutine():
            return flaky()

        @retrying(policy)
        def generator():
            yield flaky()

        class Adapter:
            @retrying(policy_from=lambda self: policy)
            def get(self):
                return flaky()

        with open(sys.argv[1], "wb") as file:
            cloudpickle.dump((recursive, coroutine, generator, Adapter()), file)
        """,
        tmp_path / "pickled",
    )
    load = """if True:
        import asyncio, inspect, pathlib, pickle
        f, c, g, adapter = pickle.loads(pathlib.Path("pickled").read_bytes())
        print(f(), asyncio.run(c()), *g(), adapter.get(), inspect.iscoroutinefunction(c))
        print(inspect.signature(f))
    """
    assert python("-c", load, cwd=tmp_path).split() == ["3", "3", "3", "3", "True", "(n=1)"]


class Item(pydantic.BaseModel):
    size: int

    @retrying(POLICY)
    def doubled(self):
        return second_attempt(self.size * 2)


def test_fastapi_and_pydantic(loop):
    app = FastAPI()

    @retrying(POLICY)
    def session():
        yield second_attempt("session")

    @app.post("/sync")
    @retrying(POLICY)
    def sync_endpoint(item: "Item", db=Depends(session)):  # noqa: B008
        return second_attempt([item.doubled(), db])

    @app.post("/async")
    @retrying(POLICY)
    async def async_endpoint(item: Item, db=Depends(session)):  # noqa: B008
        return second_attempt([item.doubled(), db])

    async def main():
        async with httpx.AsyncClient(transport=httpx.ASGITransport(app)) as client:
            urls = "http://test/sync", "http://test/async"
            return [(await client.post(url, json={"size": 2})).json() for url in urls]

    assert anyio.run(main, backend=loop.name) == [[4, "session"]] * 2
    assert pydantic.validate_call(double)("3") == 6
