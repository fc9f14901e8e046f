"""What can be told about a callable without calling it."""

import inspect
import sys
from collections.abc import Callable
from contextlib import asynccontextmanager, contextmanager
from enum import Enum
from functools import partial
from types import BuiltinMethodType, FunctionType, MethodType, ModuleType
from typing import Any, TypeAlias

Function: TypeAlias = Callable[..., Any]
Args: TypeAlias = tuple[Any, ...]
Kwargs: TypeAlias = dict[str, Any]


class Kind(Enum):
    PLAIN = "a plain function"
    ASYNC = "an async function"
    GENERATOR = "a generator function"
    ASYNC_GENERATOR = "an async generator function"


STREAMS = (Kind.GENERATOR, Kind.ASYNC_GENERATOR)

_KIND_FLAGS = inspect.CO_COROUTINE | inspect.CO_GENERATOR | inspect.CO_ASYNC_GENERATOR
_KINDS = {
    0: Kind.PLAIN,
    inspect.CO_COROUTINE: Kind.ASYNC,
    inspect.CO_GENERATOR: Kind.GENERATOR,
    inspect.CO_ASYNC_GENERATOR: Kind.ASYNC_GENERATOR,
}


# Every function that one of these decorators makes has the same code.
_MAKERS: tuple[Function, ...] = (contextmanager, asynccontextmanager)
_MANAGERS = {maker(print).__code__: maker for maker in _MAKERS}


def kind_of(fn: Any) -> Kind:
    if type(fn) is MethodType:
        fn = fn.__func__
    if type(fn) is FunctionType and not fn.__dict__:  # Policy.call asks each time: be quick.
        return _KINDS[fn.__code__.co_flags & _KIND_FLAGS]
    if isinstance(fn, partial):
        return kind_of(fn.func)
    if isinstance(fn, classmethod | staticmethod):
        return kind_of(fn.__func__)
    if inspect.iscoroutinefunction(fn):
        return Kind.ASYNC
    if not isinstance(fn, FunctionType | MethodType | type):
        fn = fn.__call__
    flags = getattr(getattr(fn, "__code__", None), "co_flags", 0)
    return _KINDS[flags & _KIND_FLAGS]


def managed_generator(fn: Any) -> tuple[Function, Function] | None:
    """Split a function that `contextmanager` or its async twin made: the maker, the generator."""
    function = fn.__func__ if type(fn) is MethodType else fn
    if type(function) is not FunctionType or not (maker := _MANAGERS.get(function.__code__)):
        return None
    generator = vars(function)["__wrapped__"]
    return maker, generator if function is fn else MethodType(generator, fn.__self__)


def name_of(fn: Any) -> str:
    """Name a callable without its repr, which may show arguments."""
    while isinstance(fn, partial):
        fn = fn.func
    name = getattr(fn, "__qualname__", None) or getattr(fn, "co_qualname", None)
    name = name or getattr(fn, "_anyretry_name", None)  # Ours, made only when it is asked for.
    return name if isinstance(name, str) else fn.__class__.__qualname__


def signature_of(fn: Function) -> inspect.Signature:
    """Give a signature, even if its annotations name things that only a type checker imports."""
    if sys.version_info >= (3, 14):
        from annotationlib import Format

        return inspect.signature(fn, annotation_format=Format.FORWARDREF)
    return inspect.signature(fn)


def innermost(fn: Any) -> Any:
    """Look beneath any decorators."""
    try:
        return inspect.unwrap(fn)
    except ValueError:  # An RPC stub, which makes up any attribute that it is asked for.
        return fn


def takes_self(fn: Any) -> bool:
    """Tell whether the first argument of a call will be a method's `self`."""
    if isinstance(fn, MethodType):
        return False
    code = getattr(innermost(fn), "__code__", None)
    return inspect.iscode(code) and code.co_argcount > 0 and code.co_varnames[0] == "self"


def instance_of(fn: Any, args: Args) -> object:
    if args and takes_self(fn):
        return args[0]
    owner = fn.__self__ if isinstance(fn, MethodType | BuiltinMethodType) else None
    return None if isinstance(owner, type | ModuleType) else owner
