"""Every private name of a client that `protect` depends on, and the check that they are there.

httpx has no public way to reach a built client's transports, and following redirects above `send`
would run auth again for other hosts. In aiohttp, a request's own `middlewares` replace the
session's, so ours must be added to each request.
"""

import asyncio
import inspect
import io
import sys
import threading
from types import SimpleNamespace
from typing import Any

HTTPX_HOP = "_send_single_request"
AIOHTTP_CALL = "_request"

_AIOHTTP_READS = ("_read", "_read_and_available_len")
_LOWEST = {"aiohttp": "3.12.14", "httpx": "0.27.0", "httpx2": "2.12.0"}


def set_hook(client: Any, name: str, hook: object) -> None:
    object.__setattr__(client, name, hook)  # aiohttp's own would warn in debug mode.


def mark_async(hook: Any) -> Any:
    """Show mocks and decorators that a plain function returns a coroutine."""
    if sys.version_info >= (3, 12):
        return inspect.markcoroutinefunction(hook)
    hook._is_coroutine = asyncio.coroutines._is_coroutine  # type: ignore[attr-defined]
    return hook


def beneath(client: Any, name: str) -> Any:
    """Give what a hook calls on to, as `.name(client, ...)`.

    That is the class, which a tracer or a test may patch later, unless the user has already
    replaced the method on this client.
    """
    found, inherited = getattr(client, name), getattr(type(client), name)
    if found is inherited or getattr(found, "__func__", None) == inherited:
        return type(client)
    return SimpleNamespace(**{name: lambda _, /, *args, **kwargs: found(*args, **kwargs)})


def _require(package: str, owner: object, *names: str) -> None:
    for name in names:
        if not hasattr(owner, name):
            version = getattr(sys.modules[package], "__version__", "")
            raise RuntimeError(
                f"protect cannot work with {package} {version}, whose {type(owner).__name__} has "
                f"no {name}. It needs {package} {_LOWEST[package]} or later; if you have that, "
                "upgrade anyretry"
            )


def sync_file(source: Any) -> Any:
    """Give the plain file beneath an async one of anyio, trio or aiofiles, or else the source."""
    if inspect.iscoroutinefunction(getattr(source, "seek", None)):
        return getattr(source, "wrapped", getattr(source, "_file", source))
    return source


def check_httpx(client: Any, httpx: Any) -> None:
    def body(**parts: Any) -> Any:
        return httpx.Request("PUT", "/", **parts).stream

    _require(httpx.__name__, client, HTTPX_HOP)
    _require(httpx.__name__, body(content=io.BytesIO()), "_stream", "_is_stream_consumed")
    _require(httpx.__name__, form := body(files={"file": b""}), "fields")
    _require(httpx.__name__, form.fields[0], "file")


def httpx_sources(stream: Any) -> list[Any]:
    """List what a stream that is not plain bytes reads from. A user's own class shows nothing."""
    if hasattr(stream, "_is_stream_consumed"):
        return [stream._stream]
    if type(stream).__name__ == "MultipartStream":
        return [field.file for field in stream.fields if hasattr(field, "file")]
    return [stream]


def httpx_forget_reading(stream: Any) -> None:
    """httpx2 refuses to read a file twice, even after a `seek`."""
    if hasattr(stream, "_is_stream_consumed"):
        stream._is_stream_consumed = False


def requests_socket(response: Any) -> Any:
    """Find the socket that a body is yet to be read from. A custom adapter's has none."""
    try:
        return response.raw._fp.fp.raw._sock
    except AttributeError:
        return None


def check_aiohttp(session: Any, aiohttp: Any) -> None:
    _require("aiohttp", session, AIOHTTP_CALL, "_middlewares", "_retry_connection")
    file = aiohttp.IOBasePayload(io.BytesIO())
    _require("aiohttp", file, "_value", "_set_or_restore_start_position", *_AIOHTTP_READS)
    _require("aiohttp", aiohttp.MultipartWriter(), "_parts")


def aiohttp_middlewares(session: Any) -> Any:
    return session._middlewares


def aiohttp_stop_resending(session: Any) -> None:
    """After a disconnect it resends once in silence, which would double the attempts."""
    set_hook(session, "_retry_connection", False)


def aiohttp_payloads(body: Any) -> list[tuple[Any, Any]]:
    """List a body's payloads, or those of its parts, each with what it reads from."""
    if isinstance(body, sys.modules["aiohttp"].MultipartWriter):
        return [pair for part, *_ in body._parts for pair in aiohttp_payloads(part)]
    if isinstance(body, bytes) or getattr(body, "_cached_chunks", None) is not None:
        return []  # There is none, or a middleware has read it all into memory.
    return [(body, body._value)]


def aiohttp_take_over(file: Any) -> None:
    """Keep an earlier attempt's reads away from a file's payload, which rewinds itself.

    After an early reply the writer is cancelled, but its last read goes on in a thread, and would
    take a chunk from the next attempt.
    """
    lock = vars(file).setdefault("_anyretry_lock", threading.Lock())

    def take(name: str) -> None:
        def read(*args: Any) -> Any:
            with lock:
                is_current = getattr(file, name) is read
                return getattr(type(file), name)(file, *args) if is_current else None

        setattr(file, name, read)

    for name in _AIOHTTP_READS:
        take(name)
