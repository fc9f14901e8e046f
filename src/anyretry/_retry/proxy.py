"""Retrying the methods of an object that the user does not own."""

import copy
from collections.abc import Coroutine
from functools import partial
from types import CoroutineType
from typing import Any

import wrapt

from anyretry._retry.apply import apply
from anyretry._retry.calls import retried
from anyretry._retry.settings import Settings
from anyretry._values.callables import Function, Kind, kind_of, managed_generator, name_of
from anyretry._wrapping.wrapper import wrap

# Asking a class for what it lacks is slow, so the usual results are listed.
_PLAIN = frozenset({CoroutineType, type(None), bool, int, float, str, bytes, tuple, list, dict})


class Proxy(wrapt.AutoObjectProxy):  # type: ignore[type-arg]
    _self_policy: Settings
    _self_methods: dict[str, Any]

    # `with proxy as client` must not hand out the bare object, which would silently not retry.

    def __enter__(self) -> Any:
        entered = self.__wrapped__.__enter__()
        return self if entered is self.__wrapped__ else entered

    async def __aenter__(self) -> Any:
        entered = await self.__wrapped__.__aenter__()
        return self if entered is self.__wrapped__ else entered

    def __reduce_ex__(self, protocol: object) -> Any:
        return make_proxy, (self._self_policy, self.__wrapped__, tuple(self._self_methods))

    def __copy__(self) -> Any:
        return make_proxy(self._self_policy, copy.copy(self.__wrapped__), tuple(self._self_methods))

    def __deepcopy__(self, memo: dict[int, Any]) -> Any:
        duplicate = copy.deepcopy(self.__wrapped__, memo)
        return make_proxy(self._self_policy, duplicate, tuple(self._self_methods))


class _RetriedMethod:
    def __init__(self, name: str) -> None:
        self._name = name

    def __get__(self, proxy: Proxy, owner: type | None = None) -> Any:
        method = getattr(proxy.__wrapped__, self._name)
        wrapper = proxy._self_methods[self._name]
        if wrapper is None or wrapper.__wrapped__ != method:  # A test may have patched it since.
            wrapper = wrap(method, partial(_retried, proxy._self_policy))
            proxy._self_methods[self._name] = wrapper
        return wrapper


def _retried(policy: Settings, method: Function) -> Function:
    if managed := managed_generator(method):
        manager, generator = managed
        return manager(apply(policy, generator))  # type: ignore[no-any-return]
    if kind_of(method) is not Kind.PLAIN:
        return apply(policy, method)
    call = retried(policy, method)  # Many async clients' methods look plain until they are called.

    def checked(*args: Any, **kwargs: Any) -> Any:
        result = call(*args, **kwargs)
        if type(result) in _PLAIN or not hasattr(type(result), "__await__"):
            return result
        if isinstance(result, Coroutine):
            result.close()
        raise TypeError(
            f"{name_of(method)} returns an awaitable of its own, which a proxy cannot retry; "
            "use `await policy.acall(method, ...)`"
        )

    return checked


def make_proxy(policy: Settings, obj: object, methods: tuple[str, ...]) -> Any:
    if not methods or not all(isinstance(name, str) for name in methods):
        raise TypeError('name the methods to retry, as in policy.proxy(client, "get", "query")')
    proxy = Proxy(obj)
    proxy._self_policy, proxy._self_methods = policy, dict.fromkeys(methods)
    for name in methods:
        if not callable(getattr(obj, name)):
            raise TypeError(f"{type(obj).__name__}.{name} is not a method, so it cannot be retried")
        # wrapt makes a class for each of these proxies, so special methods can be retried too.
        setattr(type(proxy), name, descriptor := _RetriedMethod(name))
        descriptor.__get__(proxy)  # A policy that does not fit the method fails now.
    return proxy
