"""The adapter for httpx and httpx2. `send` is the call, and the method beneath it is a hop.

Most requests succeed at once, so the first attempt is made with no `Trip` and no `Hop`, unless
the policy, a scope or the body needs one. Each call saved on that path shows in the benchmark.
"""

import sys
from contextvars import ContextVar
from types import FunctionType
from typing import Any

from typing_extensions import override

from anyretry._safety.looking import by_class
from anyretry._safety.responses import aclose_response, close_response
from anyretry._scopes.scope import ROOT, current_level, injections
from anyretry._values.callables import Function, Kwargs
from anyretry.http import _private
from anyretry.http._bodies import IN_MEMORY, Uploads
from anyretry.http._hop import FIRST_ERROR_STATUS, Hop, capped, timeout_cap
from anyretry.http._private import HTTPX_HOP
from anyretry.http._terms import Protection, Terms, Trip

_TIMEOUTS = ("connect", "read", "write", "pool")

_trip = ContextVar[Trip | None]("anyretry.httpx", default=None)
_current_trip = _trip.get
_package_of = by_class({"httpx": "httpx", "httpx2": "httpx2"})


def install(client: Any, protection: Protection) -> None:
    link = _Link(client)
    inner, plain_bytes = link.inner, link.httpx.ByteStream

    def send_on_trip(request: Any, **options: Any) -> Any:
        with _new_trip(protection.terms, request, options):
            return link.outer.send(client, request, **options)

    def send_one(request: Any) -> Any:
        if (
            not protection.terms.is_plain
            or type(request.stream) is not plain_bytes
            or _current_trip()
            or current_level() is not ROOT
            or injections
        ):
            return _Hop(protection.terms, request, link).run()
        try:
            response = getattr(inner, HTTPX_HOP)(client, request)
            try:
                response.read()
            except BaseException:
                close_response(response)
                raise
        except Exception as error:
            hop = _Hop(protection.terms, request, link, error)
        else:
            if response.status_code < FIRST_ERROR_STATUS:
                return response
            hop = _Hop(protection.terms, request, link, response)
        return hop.run()

    _private.set_hook(client, "send", _sender(link, protection, send_on_trip))
    _private.set_hook(client, HTTPX_HOP, send_one)


def install_async(client: Any, protection: Protection) -> None:
    link = _Link(client)
    inner, plain_bytes = link.inner, link.httpx.ByteStream

    async def send_on_trip(request: Any, **options: Any) -> Any:
        with _new_trip(protection.terms, request, options):
            return await link.outer.send(client, request, **options)

    async def send_one(request: Any) -> Any:
        if (
            not protection.terms.is_plain
            or type(request.stream) is not plain_bytes
            or _current_trip()
            or current_level() is not ROOT
            or injections
        ):
            return await _AsyncHop(protection.terms, request, link).arun()
        try:
            response = await getattr(inner, HTTPX_HOP)(client, request)
            try:
                await response.aread()
            except BaseException:
                await aclose_response(response)
                raise
        except Exception as error:
            hop = _AsyncHop(protection.terms, request, link, error)
        else:
            if response.status_code < FIRST_ERROR_STATUS:
                return response
            hop = _AsyncHop(protection.terms, request, link, response)
        return await hop.arun()

    _private.set_hook(client, "send", _private.mark_async(_sender(link, protection, send_on_trip)))
    _private.set_hook(client, HTTPX_HOP, send_one)


class _Link:
    """A client, its package, and what each hook calls on to."""

    def __init__(self, client: Any) -> None:
        self.client, self.httpx = client, sys.modules[str(_package_of(client))]
        _private.check_httpx(client, self.httpx)
        self.outer = _private.beneath(client, "send")
        self.inner = _private.beneath(client, HTTPX_HOP)


def _sender(link: _Link, protection: Protection, send_on_trip: Function) -> Function:
    """Make a client's `send`. For an async client, it hands on a coroutine without awaiting it."""
    client, outer = link.client, link.outer
    plain_bytes, default = link.httpx.ByteStream, link.httpx.USE_CLIENT_DEFAULT
    # A hop has read the reply, so httpx need not. Anybody else's `send` is told the truth.
    unpatched = outer.send if _is_defined_by(link.httpx, outer.send) else None

    def send(
        request: Any,
        *,
        stream: bool = False,
        auth: Any = default,
        follow_redirects: Any = default,
        **more: Any,  # A subclass's.
    ) -> Any:
        if (
            stream
            or more
            or protection.terms.spans_hops
            or type(request.stream) is not plain_bytes
            or _current_trip()
        ):
            return send_on_trip(
                request, stream=stream, auth=auth, follow_redirects=follow_redirects, **more
            )
        method = outer.send
        return method(
            client,
            request,
            stream=method is unpatched,
            auth=auth,
            follow_redirects=follow_redirects,
        )

    return send


def _is_defined_by(package: Any, method: Any) -> bool:
    return type(method) is FunctionType and method.__globals__["__name__"].startswith(
        f"{package.__name__}."
    )


def _new_trip(terms: Terms, request: Any, options: Kwargs) -> Trip:
    terms.add_key(request)  # Before auth, which may sign it. Redirects copy it.
    return Trip(_trip, terms, is_streamed=options["stream"])


class _CutTimeouts(dict[str, float]):
    """Stands in for a request's timeouts during an attempt. A hedge's copies share the request."""

    def __init__(self, request: Any, cap: float) -> None:
        given = request.extensions.get("timeout", {})
        self.whole: dict[str, float | None] = getattr(given, "whole", given)
        super().__init__({name: capped(self.whole.get(name), cap) for name in _TIMEOUTS})
        request.extensions["timeout"] = self

    def undo(self, request: Any) -> None:
        if request.extensions.get("timeout") is self:
            request.extensions["timeout"] = self.whole


class _Hop(Hop):
    __slots__ = ("_link",)

    def __init__(self, terms: Terms, request: Any, link: _Link, first: object = None) -> None:
        self._link = link
        Hop.__init__(self, terms, request, first)
        if trip := _current_trip():
            self.uploads, self.is_streamed = trip.uploads, trip.is_streamed

    @override
    def sources(self) -> list[Any]:
        if type(stream := self.request.stream) is self._link.httpx.ByteStream:
            return []
        return [each for each in _private.httpx_sources(stream) if not isinstance(each, IN_MEMORY)]

    @override
    def rewind(self, sources: list[Any], uploads: Uploads) -> None:
        if not uploads.rewind(sources):
            raise self._link.httpx.StreamConsumed
        if uploads.can_replay(sources):
            _private.httpx_forget_reading(self.request.stream)

    @override
    def exchange(self) -> Any:
        link, request, response = self._link, self.request, None
        timeouts = None if (cap := timeout_cap()) is None else _CutTimeouts(request, cap)
        try:
            response = getattr(link.inner, HTTPX_HOP)(link.client, request)
            if not self.is_streamed:
                response.read()
        except BaseException:
            close_response(response)
            raise
        finally:
            if timeouts:
                timeouts.undo(request)
        return response


class _AsyncHop(_Hop):
    __slots__ = ()

    @override
    async def exchange(self) -> Any:
        link, request, response = self._link, self.request, None
        timeouts = None if (cap := timeout_cap()) is None else _CutTimeouts(request, cap)
        try:
            response = await getattr(link.inner, HTTPX_HOP)(link.client, request)
            if not self.is_streamed:
                await response.aread()
        except BaseException:
            await aclose_response(response)
            raise
        finally:
            if timeouts:
                timeouts.undo(request)
        return response
