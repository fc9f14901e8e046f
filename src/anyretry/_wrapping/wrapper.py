"""The object that every decorator returns: wrapt's transparency, at the speed of a closure."""

import pkgutil
from collections.abc import Callable
from contextlib import suppress
from functools import update_wrapper
from types import FunctionType, MethodType
from typing import Any, Self, TypeAlias

import wrapt

from anyretry._values.callables import Function, kind_of, managed_generator, name_of, takes_self
from anyretry._wrapping.by_value import CodeInDisguise, forwarder

# Makes the closure that does the work. It must pickle, for wrappers that travel by value.
Build: TypeAlias = Callable[[Function], Function]

# Each wrapper class needs its own entry. Without one, reading the class's annotations, as
# `create_autospec` does, leaves an empty dict there that hides those of every decorated function.
_ANNOTATIONS: Any = property(
    lambda self: self.__wrapped__.__annotations__,
    lambda self, value: setattr(self.__wrapped__, "__annotations__", value),
)


def decorate(target: Any, build: Build, spelling: str) -> Any:
    if type(target) in (classmethod, staticmethod):
        return type(target)(decorate(target.__func__, build, spelling))
    if isinstance(target, type):
        raise TypeError(f"put {spelling} on the methods of {target.__name__}, not on the class")
    if not callable(target) and not isinstance(target, classmethod):
        raise TypeError(
            f"{spelling} needs a function, not a {type(target).__name__}; "
            "put it directly above the `def`"
        )
    if managed := managed_generator(target):
        # The work happens on entering, so it is the generator that needs the decorator.
        manager, generator = managed
        decorated = manager(wrapper := wrap(generator, build))
        update_wrapper(decorated, target).__wrapped__ = wrapper
        return decorated
    return wrap(target, build)


def wrap(target: Any, build: Build) -> "Wrapper":
    call = build(target)
    if not issubclass(type(target), (FunctionType, PlainWrapper)):
        return Wrapper(target, build, call)
    call.__dict__.update(target.__dict__)
    if not takes_self(target):
        return PlainWrapper(target, build, call)

    class MethodWrapper(PlainWrapper):
        __slots__ = ()
        __annotations__ = _ANNOTATIONS

        def __get__(self, instance: object, owner: type | None = None) -> Any:
            # Taking `call` from a cell, not from the proxy, saves a sixth of each call's overhead.
            return self if instance is None else MethodType(call, instance)

    return MethodWrapper(target, build, call)


class Wrapper(wrapt.FunctionWrapper):  # type: ignore[type-arg]
    # Python looks up `__call__` on the type and finds this slot, so a call goes straight to the
    # closure. wrapt's own `__call__` would cost three times as much as all the rest.
    __slots__ = ("__call__",)
    __annotations__ = _ANNOTATIONS

    def __init__(self, target: Any, build: Build, call: Function) -> None:
        if isinstance(target, FunctionType | MethodType):
            update_wrapper(call, target, updated=())
        call.__qualname__ = name_of(target)
        super().__init__(target, lambda _target, _instance, args, kwargs: call(*args, **kwargs))
        vars(Wrapper)["__call__"].__set__(self, call)  # Past the proxy, to the slot.
        self._self_build = build

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        # Somebody else's descriptor: let it bind in its own way, and wrap what it gives.
        bind = getattr(type(self.__wrapped__), "__get__", None)
        if bind is None or isinstance(self.__wrapped__, MethodType):
            return self
        bound = bind(self.__wrapped__, instance, owner)
        if bound is self.__wrapped__ or (instance is None and not isinstance(bound, MethodType)):
            return self
        return wrap(bound, self._self_build)

    def __reduce_ex__(self, protocol: object) -> Any:
        with suppress(AttributeError, ImportError, ValueError):
            if pkgutil.resolve_name(f"{self.__module__}:{self.__qualname__}") is self:
                return self.__qualname__
        return wrap, (self.__wrapped__, self._self_build)

    def __copy__(self) -> Self:
        return self

    def __deepcopy__(self, memo: object) -> Self:
        return self

    def __repr__(self) -> str:
        return repr(self.__wrapped__)

    # cloudpickle takes a proxy of a function for a function, and rebuilds it from these two. Left
    # alone, they would give it the bare original, and the decorator would silently be lost.

    @property
    def __code__(self) -> Any:
        return CodeInDisguise(self.__wrapped__.__code__, self._self_forwarder().__code__)

    @property
    def __closure__(self) -> Any:
        return self._self_forwarder().__closure__

    def _self_forwarder(self) -> Function:
        return forwarder(
            kind_of(self.__call__), _rewrap, (self, self.__wrapped__, self._self_build)
        )


def _rewrap(stand_in: Any, target: Any, build: Build) -> Wrapper:
    """Run on loading. `stand_in` is the plain function that cloudpickle made of a wrapper."""
    stand_in.__wrapped__ = target  # Which gives it the original's signature.
    return wrap(target, build)


class PlainWrapper(Wrapper):
    """Wraps a plain function, so it can bind like one: to a real method, which pickles."""

    __slots__ = ()
    __annotations__ = _ANNOTATIONS

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        return self if instance is None else MethodType(self.__call__, instance)

    def __setattr__(self, name: str, value: object) -> None:
        super().__setattr__(name, value)
        if not name.startswith("_self_"):
            setattr(self.__call__, name, value)  # Where bound methods will look for it.
