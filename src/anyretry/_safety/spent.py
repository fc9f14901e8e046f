"""Arguments that can be read only once, and so would reach a second attempt short of data."""

import inspect
import io
import sys
from collections.abc import Callable, Iterable
from functools import partial
from opcode import opmap
from types import AsyncGeneratorType, CoroutineType, FunctionType, GeneratorType
from typing import Any

from anyretry._values.callables import Args, Function, Kwargs, takes_self

_PLAIN = frozenset({str, bytes, int, float, bool, type(None)})
_SMALL = 32  # A longer container is data, not a set of options.
_DEEPEST = 3  # Reaches files=[("field", ("name", stream))].


def any_argument(fn: Function, args: Args, kwargs: Kwargs, test: Callable[[Any], bool]) -> bool:
    """Put `is_spent` or `is_one_shot` to a call's arguments."""
    if type(fn) is not FunctionType and isinstance(fn, partial):
        return any_argument(fn.func, fn.args + args, fn.keywords | kwargs, test)
    if kwargs and _any_value(kwargs.values(), test):
        return True
    # Looking for `self` is the slow part, so it comes last.
    return _any_value(args, test) and (_any_value(args[1:], test) or not takes_self(fn))


def _any_value(values: Iterable[Any], test: Callable[[Any], bool], depth: int = 0) -> bool:
    for value in values:
        cls = type(value)  # Not isinstance, which believes a mock's spec.
        if cls in _PLAIN:
            continue
        if issubclass(cls, (dict, list, tuple)):
            if depth < _DEEPEST and len(value) <= _SMALL:
                members = dict.values(value) if issubclass(cls, dict) else value
                if _any_value(members, test, depth + 1):
                    return True
        elif test(value):
            return True
    return False


def is_one_shot(value: Any) -> bool:
    """Tell whether two calls, running at once, would take this value's data from each other."""
    cls = type(value)
    if cls in (GeneratorType, AsyncGeneratorType, CoroutineType):
        return True
    if _is_stream(value):
        return _ask(value, "readable") is not False
    package = cls.__module__.partition(".")[0]
    return (
        hasattr(cls, "__next__")
        and package in sys.stdlib_module_names
        and package not in ("sqlite3", "unittest")  # Cursors and mocks can be used again.
    )


def is_spent(value: Any) -> bool:
    cls = type(value)
    if cls is GeneratorType:
        return inspect.getgeneratorstate(value) != inspect.GEN_CREATED
    if cls is CoroutineType:
        return inspect.getcoroutinestate(value) != inspect.CORO_CREATED
    if cls is AsyncGeneratorType:
        return _has_started(value)
    return is_one_shot(value) and not (_is_stream(value) and _ask(value, "tell") == 0)


def _has_started(generator: Any) -> bool:
    if sys.version_info >= (3, 12):
        return inspect.getasyncgenstate(generator) != inspect.AGEN_CREATED
    frame = generator.ag_frame
    return frame is None or frame.f_code.co_code[frame.f_lasti] != opmap["RETURN_GENERATOR"]


def _is_stream(value: Any) -> bool:
    cls = type(value)
    if hasattr(cls, "read"):  # Which a storage client may have too.
        return any(hasattr(cls, name) for name in ("readable", "readline", "seek", "tell"))
    if not hasattr(cls, "__getattr__"):
        return False
    try:  # Temporary files and uploads lend out the methods of a real file.
        return issubclass(type(inspect.unwrap(value.read).__self__), io.IOBase)
    except Exception:
        return False


def _ask(stream: Any, question: str) -> object:
    """Call a stream's method, or give None if it is missing, async or broken."""
    try:
        answer = getattr(stream, question)()
    except Exception:
        return None
    if inspect.iscoroutine(answer):
        answer.close()
        return None
    return answer
