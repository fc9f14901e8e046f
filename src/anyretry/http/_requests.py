"""The adapter for requests. `send` is the call, and the `send` of what it mounts is a hop."""

import sys
from contextvars import ContextVar
from typing import Any
from urllib.parse import urlsplit

import wrapt
from typing_extensions import override

from anyretry._safety.responses import close_response
from anyretry._scopes.scope import ROOT, current_level, injections
from anyretry.http import _private
from anyretry.http._bodies import IN_MEMORY, SPENT, Uploads
from anyretry.http._hop import FIRST_ERROR_STATUS, Hop, capped, timeout_cap
from anyretry.http._terms import Protection, Terms, Trip

_OPTIONS = ("stream", "timeout", "verify", "cert", "proxies")

_trip = ContextVar[Trip | None]("anyretry.requests", default=None)


def install(session: Any, protection: Protection) -> None:
    outer, inner = _private.beneath(session, "send"), _private.beneath(session, "get_adapter")

    def send(request: Any, **options: Any) -> Any:
        terms = protection.terms
        # A request that is not prepared has no body, and it is for requests to say so.
        if not hasattr(request, "body") or (
            not terms.spans_hops and isinstance(request.body, IN_MEMORY)
        ):
            return outer.send(session, request, **options)
        terms.add_key(request)
        earlier = _trip.get()  # Each redirect comes through here again.
        with Trip(_trip, terms, earlier.uploads if earlier else None):
            return outer.send(session, request, **options)

    # Most sessions use one adapter, and a proxy is slow to make.
    last: tuple[Any, Any] = None, None

    def get_adapter(url: str) -> Any:
        nonlocal last
        adapter, (known, proxy) = inner.get_adapter(session, url), last
        if adapter is not known:
            last = adapter, (proxy := _ProtectedAdapter(adapter, protection))
        return proxy

    _private.set_hook(session, "send", send)
    _private.set_hook(session, "get_adapter", get_adapter)


class _ProtectedAdapter(wrapt.ObjectProxy):  # type: ignore[type-arg]
    """What is mounted stays as it is, so it is found, changed and closed as before."""

    def __init__(self, adapter: Any, protection: Protection) -> None:
        super().__init__(adapter)
        self._self_protection = protection

    def send(self, request: Any, *positional: Any, **options: Any) -> Any:
        if positional:
            options.update(zip(_OPTIONS, positional, strict=False))
        terms = self._self_protection.terms
        if not (
            terms.is_plain
            and isinstance(request.body, IN_MEMORY)
            and not options.get("stream")
            and current_level() is ROOT
            and not injections
        ):
            return _Hop(terms, request, self, options).run()
        try:
            response = _exchange(self, request, options)
        except Exception as error:
            hop = _Hop(terms, request, self, options, error)
        else:
            if response.status_code < FIRST_ERROR_STATUS:
                return response
            hop = _Hop(terms, request, self, options, response)
        return hop.run()


def _exchange(adapter: Any, request: Any, options: dict[str, Any]) -> Any:
    response = adapter.__wrapped__.send(request, **options)
    if response.status_code >= FIRST_ERROR_STATUS:
        response.connection = adapter  # Digest auth sends its second request through this.
    if not options.get("stream"):
        try:
            response.content  # noqa: B018
        except BaseException as error:
            close_response(response)
            if not (isinstance(error, Exception) and _is_forgiven(error, response)):
                raise
    return response


def _is_forgiven(error: Exception, response: Any) -> bool:
    """requests follows a redirect whose body is broken."""
    errors = sys.modules["requests"].exceptions
    is_broken = isinstance(error, errors.ChunkedEncodingError | errors.ContentDecodingError)
    return is_broken and response.is_redirect


class _Hop(Hop):
    __slots__ = ("_adapter", "_options")

    def __init__(
        self, terms: Terms, request: Any, adapter: Any, options: dict[str, Any], first: Any = None
    ) -> None:
        Hop.__init__(self, terms, request, first)
        self._adapter, self._options = adapter, options
        self.is_streamed = bool(options.get("stream"))
        if trip := _trip.get():
            self.uploads = trip.uploads

    @override
    def host(self) -> str:
        return urlsplit(self.request.url).hostname or ""

    @override
    def sources(self) -> list[Any]:
        return [] if isinstance(self.request.body, IN_MEMORY) else [self.request.body]

    @override
    def rewind(self, sources: list[Any], uploads: Uploads) -> None:
        if not uploads.rewind(sources):
            raise sys.modules["requests"].exceptions.UnrewindableBodyError(SPENT)

    @override
    def exchange(self) -> Any:
        if (cap := timeout_cap()) is None:
            return _exchange(self._adapter, self.request, self._options)
        whole = self._options.get("timeout")
        response = _exchange(
            self._adapter, self.request, self._options | {"timeout": _cut(whole, cap)}
        )
        if self.is_streamed:
            _restore_read_timeout(response, whole)
        return response


def _cut(timeout: Any, cap: float) -> Any:
    if isinstance(timeout, tuple):
        return tuple([capped(part, cap) for part in timeout])
    if not hasattr(timeout, "total"):
        return capped(timeout, cap)
    timeout = timeout.clone()  # It is urllib3's own class.
    timeout.total = capped(timeout.total, cap)
    return timeout


def _restore_read_timeout(response: Any, timeout: Any) -> None:
    """A deadline covers a stream until its headers, but the socket would keep its timeout."""
    if (socket := _private.requests_socket(response)) is not None:
        if hasattr(timeout, "total"):
            (timeout := timeout.clone()).start_connect()
            timeout = timeout.read_timeout
        socket.settimeout(timeout[1] if isinstance(timeout, tuple) else timeout)
