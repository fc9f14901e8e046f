"""Closing an HTTP response that nobody will read, so that its connection returns to the pool."""

import asyncio
from typing import Any

from anyretry._classify.origins import mishaps
from anyretry._errors import underlying
from anyretry._safety.looking import by_class
from anyretry._waiting.runtimes import asyncio_task

_LONGEST_CLOSE = 5.0
_STANDS_FOR = "_anyretry_response"

# The methods to call, in turn. Of `aclose` and `close`, the one that does not suit the client that
# made the response raises.
_closers = by_class(
    {
        "aiohttp.ClientResponse": ("release",),
        "curl_cffi.Response": ("aclose", "close"),
        "http.HTTPResponse": ("close",),
        "httpx.Response": ("aclose", "close"),
        "httpx2.Response": ("aclose", "close"),
        "requests.Response": ("close",),
        "urllib.addinfourl": ("close",),  # An HTTPError is one.
        "urllib3.HTTPResponse": ("close", "release_conn"),
    }
)


def stand_in(error: BaseException, response: object) -> None:
    """Note that an error was raised only so that a response is judged as that error would be."""
    vars(error)[_STANDS_FOR] = response


def stood_for(error: BaseException) -> Any:
    return vars(error).get(_STANDS_FOR)


def responses_in(outcome: object) -> list[Any]:
    """List the HTTP responses that a result is, or that an error or its causes hold."""
    if not issubclass(type(outcome), BaseException):
        return [outcome] if _closers(outcome) else []
    found = []
    for link in underlying(outcome):
        held = link.__dict__
        for candidate in link, held["response"] if "response" in held else held.get(_STANDS_FOR):
            if candidate is not None and _closers(candidate):
                found.append(candidate)
    return found


def close_response(outcome: object) -> None:
    """Close any HTTP response in a result or an error, whatever state it is in."""
    for response in responses_in(outcome):
        _close(response)


async def aclose_response(outcome: object) -> None:
    """Do the same in a task, even one that is being cancelled."""
    responses = responses_in(outcome)
    if any(map(_needs_await, responses)):
        import anyio

        # The second shield is against `Task.cancel`, which no cancel scope holds off.
        with anyio.CancelScope(shield=True):
            await (asyncio.shield(_aclose(responses)) if asyncio_task() else _aclose(responses))
    else:
        for response in responses:
            _close(response)


def _needs_await(response: Any) -> bool:
    return "aclose" in (_closers(response) or ()) and not vars(response).get("is_closed")


def _close(response: Any) -> None:
    for name in _closers(response) or ():
        if name != "aclose":
            try:
                getattr(response, name)()
            except mishaps():
                continue


async def _aclose(responses: list[Any]) -> None:
    import anyio

    for response in responses:
        if _needs_await(response):
            try:
                with anyio.move_on_after(_LONGEST_CLOSE):
                    await response.aclose()
            except mishaps():
                pass
        _close(response)
