"""Arguments that can be used only once, and so would reach a second attempt short of data."""

import inspect
import io
import sys
from collections.abc import Callable, Iterable
from opcode import opmap
from types import AsyncGeneratorType, CoroutineType, FunctionType, GeneratorType
from typing import Any

from anyretry._classify.origins import mishaps
from anyretry._safety.looking import (
    by_class,
    captured,
    defaults,
    has,
    is_lazy,
    is_one_of,
    is_proxy,
    per_class,
    stored,
    take_apart,
    unproxied,
)
from anyretry._values.callables import Args, Function, Kwargs

_RUNNING = (GeneratorType, AsyncGeneratorType, CoroutineType)
_CONTAINERS: tuple[Any, ...] = (dict, list, tuple)
_SMALL = 32  # A longer container is data, not a set of options.
_DEEPEST = 3  # Reaches files=[("field", ("name", stream))].
_MOST_WRAPPERS = 5

# Where wrappers keep their data. Nothing else is opened, since many clients hold a socket's file.
_contents_at = by_class(
    {
        "tqdm.tqdm": ("iterable",),
        # Outgoing requests, and their bodies
        "aiohttp.FormData": ("_fields", "_writer"),
        "aiohttp.Payload": ("_value", "_parts"),
        "requests.PreparedRequest": ("body",),
        "requests.Request": ("data", "files"),
        "requests_toolbelt.MultipartEncoderMonitor": ("encoder",),
        "requests_toolbelt.StreamingIterator": ("iterator",),
        "urllib.Request": ("_data",),
        **{
            f"{package}.{name}": ("stream", "_stream", "fields", "file")
            for package in ("httpx", "httpx2")
            for name in ("Request", "SyncByteStream", "AsyncByteStream", "FileField")
        },
        # Files
        "aiofiles.AsyncBase": ("_file",),
        "anyio.AsyncFile": ("_fp",),
        "django.File": ("file", "_file"),
        "starlette.UploadFile": ("file",),
        "trio.AsyncIOWrapper": ("_wrapped",),
        "werkzeug.FileStorage": ("stream",),
    }
)
_is_pipeline = is_one_of(
    "redis.Pipeline", "redis.ClusterPipeline", "valkey.Pipeline", "valkey.ClusterPipeline"
)
_container = per_class(lambda v: next((c for c in _CONTAINERS if issubclass(type(v), c)), None))
_is_encoder = is_one_of("requests_toolbelt.MultipartEncoder")
_is_reusable = is_one_of(
    *("mock", "unittest"),
    *("asyncpg", "motor", "pymongo"),  # Whose cursors have no `fetchone`.
    *("django.HttpRequest", "rest_framework.Request"),
)
# A cursor or a connection may also be iterated or read, but that is not what it is passed for.
_SIGNS_OF_A_CLIENT = ("fetchone", "send", "send_all", "send_str", "subscribe")

Test = Callable[[Any], bool]


def any_argument(fn: Function, args: Args, kwargs: Kwargs, test: Test) -> bool:
    """Put `is_spent` or `is_one_shot` to a call's arguments, and to what a lambda closes over."""
    if type(fn) is FunctionType and not fn.__dict__ and fn.__code__.co_name != "<lambda>":
        # The usual case, in which there is nothing to take apart.
        for value in (*args, *kwargs.values()) if kwargs else args:
            if not _is_inert(value):
                break
        else:
            return False
    function, owner, arguments = take_apart(fn, args, kwargs)
    if _any_value(arguments, test) or (owner is not None and _is_pipeline(owner)):
        return True
    if type(function) is not FunctionType or function.__code__.co_name != "<lambda>":
        return False
    values = [value for name, value in captured(function).items() if name != "self"]
    # A lambda that takes `next(hosts)` means to get another at each attempt.
    return _any_value(values + defaults(function), lambda v: test(v) and not _is_iterator(v))


@per_class
def _is_inert(value: Any) -> bool:
    """Tell by its class alone that a value cannot be used up, and holds nothing that we look at."""
    if type(value) in _RUNNING or has(value, "read", "__next__", "__anext__", "__getattr__"):
        return False
    kinds = is_proxy, _container, _contents_at, _is_pipeline, _is_encoder
    return not any(is_kind(value) for is_kind in kinds)


def _any_value(values: Iterable[Any], test: Test, depth: int = 0, wrappers: int = 0) -> bool:
    for value in values:
        if _is_inert(value):
            continue
        if base := _container(value) or _container(value := unproxied(value)):
            # By the methods of the built-in base, since a subclass's might be lazy.
            if depth == _DEEPEST or base.__len__(value) > _SMALL:
                continue
            members = list(dict.values(value) if base is dict else base.__iter__(value))
            found = _any_value(members, test, depth + 1, wrappers)
        elif (contents := _contents(value)) is not None:
            found = wrappers < _MOST_WRAPPERS and _any_value(contents, test, 0, wrappers + 1)
        else:
            found = test(value)
        if found:
            return True
    return False


def _contents(value: Any) -> list[Any] | None:
    if names := _contents_at(value):
        return list(map(stored(value).get, names))
    if has(value, "__getattr__") and not has(value, "tell") and not _is_reusable(value):
        # Such as a temporary file, which lends out the methods of a real one.
        held = (part for part in stored(value).values() if issubclass(type(part), io.IOBase))
        return [file for file in held if _ask(file, "seekable")] or None
    return None


def is_one_shot(value: Any) -> bool:
    """Tell whether two calls, running at once, would spoil this value for each other."""
    if type(value) in _RUNNING or _is_pipeline(value) or _is_encoder(value):
        return True
    if not _is_stream(value):
        return _is_iterator(value)
    if _ask(value, "readable") is not False:
        return True
    # Written text is nearly always a log, and so is whatever goes to a pipe.
    return not has(value, "encoding") and bool(_ask(value, "seekable"))


def is_spent(value: Any) -> bool:
    cls = type(value)
    if cls is GeneratorType:
        return inspect.getgeneratorstate(value) != inspect.GEN_CREATED
    if cls is CoroutineType:
        return inspect.getcoroutinestate(value) != inspect.CORO_CREATED
    if cls is AsyncGeneratorType:
        return _has_started(value)
    if _is_encoder(value):
        return any(map(stored(value).get, ("finished", "_current_part")))
    return is_one_shot(value) and not (_is_stream(value) and _ask(value, "tell") == 0)


def _has_started(generator: Any) -> bool:
    if sys.version_info >= (3, 12):
        return inspect.getasyncgenstate(generator) != inspect.AGEN_CREATED
    frame = generator.ag_frame
    return frame is None or frame.f_code.co_code[frame.f_lasti] != opmap["RETURN_GENERATOR"]


def _is_stream(value: Any) -> bool:
    # A storage client may have `read` too.
    has_methods = has(value, "read") and has(value, "readable", "readline", "seek", "tell")
    return has_methods and not _can_be_used_again(value)


def _is_iterator(value: Any) -> bool:
    """Tell an iterator that cannot say whether it has started."""
    if type(value) in _RUNNING or not has(value, "__next__", "__anext__"):
        return False
    return not _is_stream(value) and not _can_be_used_again(value)


def _can_be_used_again(value: Any) -> bool:
    if _is_reusable(value) or is_lazy(value):
        return True
    return has(value, *_SIGNS_OF_A_CLIENT) and not has(value, "throw", "athrow")


def _ask(stream: Any, question: str) -> object:
    """Call a stream's method, or give None if it is missing, a property, async or broken."""
    try:
        answer = getattr(type(stream), question)(stream)
    except mishaps():
        return None
    if inspect.iscoroutine(answer):
        answer.close()
        return None
    return answer
