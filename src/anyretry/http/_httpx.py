"""The adapter for httpx and httpx2. `send` is the call, and the method beneath it is a hop.

Most requests succeed at once, so the first attempt is made with no `Trip` and no `Hop`, unless
the policy, a scope or the body needs one.
"""

import sys
from contextvars import ContextVar
from typing import Any

from typing_extensions import override

from anyretry._safety.looking import by_class
from anyretry._safety.responses import aclose_response, close_response
from anyretry._scopes.scope import ROOT, current_level, injections
from anyretry._values.callables import Function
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
    httpx = _checked_module(client)
    plain_bytes = httpx.ByteStream
    outer, inner = _private.beneath(client, "send"), _private.beneath(client, HTTPX_HOP)

    def send(request: Any, **options: Any) -> Any:
        if (
            options.get("stream")
            or protection.terms.spans_hops
            or type(request.stream) is not plain_bytes
            or _current_trip() is not None
        ):
            with _new_trip(protection.terms, request, options):
                return outer.send(client, request, **options)
        return outer.send(client, request, **options)

    def exchange(request: Any, is_streamed: bool) -> Any:
        response = getattr(inner, HTTPX_HOP)(client, request)
        if not is_streamed:
            try:
                response.read()
            except BaseException:
                close_response(response)
                raise
        return response

    def send_one(request: Any) -> Any:
        terms = protection.terms
        if not (
            terms.is_plain
            and type(request.stream) is plain_bytes
            and _current_trip() is None
            and current_level() is ROOT
            and not injections
        ):
            return _Hop(terms, request, httpx, exchange).run()
        try:
            response = exchange(request, False)
        except Exception as error:
            hop = _Hop(terms, request, httpx, exchange, error)
        else:
            if response.status_code < FIRST_ERROR_STATUS:
                return response
            hop = _Hop(terms, request, httpx, exchange, response)
        return hop.run()

    _private.set_hook(client, "send", send)
    _private.set_hook(client, HTTPX_HOP, send_one)


def install_async(client: Any, protection: Protection) -> None:
    httpx = _checked_module(client)
    plain_bytes = httpx.ByteStream
    outer, inner = _private.beneath(client, "send"), _private.beneath(client, HTTPX_HOP)

    async def send(request: Any, **options: Any) -> Any:
        if (
            options.get("stream")
            or protection.terms.spans_hops
            or type(request.stream) is not plain_bytes
            or _current_trip() is not None
        ):
            with _new_trip(protection.terms, request, options):
                return await outer.send(client, request, **options)
        return await outer.send(client, request, **options)

    async def exchange(request: Any, is_streamed: bool) -> Any:
        response = await getattr(inner, HTTPX_HOP)(client, request)
        if not is_streamed:
            try:
                await response.aread()
            except BaseException:
                await aclose_response(response)
                raise
        return response

    async def send_one(request: Any) -> Any:
        terms = protection.terms
        if not (
            terms.is_plain
            and type(request.stream) is plain_bytes
            and _current_trip() is None
            and current_level() is ROOT
            and not injections
        ):
            return await _AsyncHop(terms, request, httpx, exchange).arun()
        try:
            response = await exchange(request, False)
        except Exception as error:
            hop = _AsyncHop(terms, request, httpx, exchange, error)
        else:
            if response.status_code < FIRST_ERROR_STATUS:
                return response
            hop = _AsyncHop(terms, request, httpx, exchange, response)
        return await hop.arun()

    _private.set_hook(client, "send", send)
    _private.set_hook(client, HTTPX_HOP, send_one)


def _checked_module(client: Any) -> Any:
    httpx = sys.modules[str(_package_of(client))]
    _private.check_httpx(client, httpx)
    return httpx


def _new_trip(terms: Terms, request: Any, options: dict[str, Any]) -> Trip:
    terms.add_key(request)  # Before auth, which may sign it. Redirects copy it.
    return Trip(_trip, terms, is_streamed=bool(options.get("stream")))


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
    def __init__(
        self, terms: Terms, request: Any, httpx: Any, send: Function, first: object = None
    ) -> None:
        trip = _current_trip()
        super().__init__(
            terms, request, trip.uploads if trip else None, bool(trip and trip.is_streamed)
        )
        self._httpx, self._send, self.first = httpx, send, first

    @override
    def host(self) -> str:
        return self.request.url.host  # type: ignore[no-any-return]

    @override
    def sources(self) -> list[Any]:
        if type(stream := self.request.stream) is self._httpx.ByteStream:
            return []
        return [each for each in _private.httpx_sources(stream) if not isinstance(each, IN_MEMORY)]

    @override
    def rewind(self, sources: list[Any], uploads: Uploads) -> None:
        if not uploads.rewind(sources):
            raise self._httpx.StreamConsumed
        if uploads.can_replay(sources):
            _private.httpx_forget_reading(self.request.stream)

    @override
    def exchange(self) -> Any:
        if (cap := timeout_cap()) is None:
            return self._send(self.request, self.is_streamed)
        return self._exchange_within(cap)

    def _exchange_within(self, cap: float) -> Any:
        timeouts = _CutTimeouts(self.request, cap)
        try:
            return self._send(self.request, self.is_streamed)
        finally:
            timeouts.undo(self.request)


class _AsyncHop(_Hop):
    @override
    async def _exchange_within(self, cap: float) -> Any:
        timeouts = _CutTimeouts(self.request, cap)
        try:
            return await self._send(self.request, self.is_streamed)
        finally:
            timeouts.undo(self.request)
