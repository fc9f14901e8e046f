import copy
import pickle

import pytest

from anyretry import Policy, attempt_number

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
