import asyncio
import copy
import pickle
import weakref
import xmlrpc.client

import aiohttp
import pytest

from anyretry import Policy, attempt_number
from examples.servers import free_port
from tests.support.ways import Script

POLICY = Policy(base_delay=0)


class Client:
    region = "north"

    def get(self, key=None):
        if attempt_number() == 1:
            raise ConnectionError
        return self.region

    post = __getitem__ = get

    def __iter__(self):
        return iter("ab")

    def __enter__(self):
        return self

    async def __aenter__(self):
        return self

    def __exit__(self, *exc_info): ...
    async def __aexit__(self, *exc_info): ...


def test_only_the_named_methods_of_the_proxy_are_retried(events):
    client = Client()
    proxy = POLICY.proxy(client, "get", "__getitem__")
    proxy.region = "south"
    assert (proxy.get(), proxy["key"], list(proxy)) == ("south", "south", ["a", "b"])
    assert isinstance(proxy, Client)
    assert events[0].instance is client
    for bare in proxy.post, client.get, POLICY.proxy(client, "post").get:
        with pytest.raises(ConnectionError):
            bare()


def test_with_blocks_and_copies_still_retry(loop):
    proxy = POLICY.proxy(Client(), "get")

    async def entered():
        with proxy as first:
            async with proxy as second:
                return [first, second]

    copies = [copy.copy(proxy), copy.deepcopy(proxy), pickle.loads(pickle.dumps(proxy))]
    assert [other.get() for other in loop.run(entered) + copies] == ["north"] * 5


def test_a_wrong_name_fails_at_once():
    with pytest.raises(AttributeError, match="fetch"):
        POLICY.proxy(Client(), "fetch")
    with pytest.raises(TypeError, match="not a method"):
        POLICY.proxy(Client(), "region")
    with pytest.raises(TypeError, match="name the methods"):
        POLICY.proxy(Client())


def test_sees_a_later_patch_and_keeps_nothing_alive(no_collector):
    client = Client()
    proxy = POLICY.proxy(client, "get")
    client.get = Script(ConnectionError, "patched")
    assert proxy.get() == "patched"
    client, proxy = weakref.ref(client), None
    assert client() is None


def test_an_awaitable_that_it_cannot_retry_is_refused():
    async def main():
        async with aiohttp.ClientSession() as session:
            await POLICY.proxy(session, "get").get(f"http://127.0.0.1:{free_port()}")

    with pytest.raises(TypeError, match="acall"):
        asyncio.run(main())


def test_an_rpc_stub_that_makes_up_attributes(events):
    stub = xmlrpc.client.ServerProxy(f"http://127.0.0.1:{free_port()}")
    with pytest.raises(ConnectionRefusedError):
        POLICY.proxy(stub, "add").add(1, 2)
    assert len(events) == 3
