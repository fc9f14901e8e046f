"""Retrying the methods of an object that the user does not own."""

import copy
from functools import partial
from typing import Any

import wrapt

from anyretry._retry.apply import apply
from anyretry._retry.settings import Settings
from anyretry._wrapping.wrapper import wrap


class Proxy(wrapt.AutoObjectProxy):  # type: ignore[type-arg]
    _self_policy: Settings
    _self_methods: tuple[str, ...]

    # `with proxy as client` must not hand out the bare object, which would silently not retry.

    def __enter__(self) -> Any:
        entered = self.__wrapped__.__enter__()
        return self if entered is self.__wrapped__ else entered

    async def __aenter__(self) -> Any:
        entered = await self.__wrapped__.__aenter__()
        return self if entered is self.__wrapped__ else entered

    def __reduce_ex__(self, protocol: object) -> Any:
        return make_proxy, (self._self_policy, self.__wrapped__, self._self_methods)

    def __copy__(self) -> Any:
        return make_proxy(self._self_policy, copy.copy(self.__wrapped__), self._self_methods)

    def __deepcopy__(self, memo: dict[int, Any]) -> Any:
        duplicate = copy.deepcopy(self.__wrapped__, memo)
        return make_proxy(self._self_policy, duplicate, self._self_methods)


def make_proxy(policy: Settings, obj: object, methods: tuple[str, ...]) -> Any:
    if not methods or not all(isinstance(name, str) for name in methods):
        raise TypeError('name the methods to retry, as in policy.proxy(client, "get", "query")')
    proxy = Proxy(obj)
    proxy._self_policy, proxy._self_methods = policy, methods
    for name in methods:
        method = getattr(obj, name)
        if not callable(method):
            raise TypeError(f"{type(obj).__name__}.{name} is not a method, so it cannot be retried")
        # wrapt makes a class for each of these proxies, which is the quickest place to look.
        setattr(type(proxy), name, staticmethod(wrap(method, partial(apply, policy))))
    return proxy
