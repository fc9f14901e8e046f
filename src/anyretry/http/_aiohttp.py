"""The adapter for aiohttp. The method beneath `request` is the call, and a middleware is a hop."""

import asyncio
import inspect
import sys
from typing import Any

from typing_extensions import override

from anyretry._classify.http import WRITES
from anyretry._safety.writes import new_idempotency_key
from anyretry._values.callables import Function
from anyretry.http import _private
from anyretry.http._bodies import IN_MEMORY, SPENT, Uploads
from anyretry.http._hop import FIRST_ERROR_STATUS, Hop, timeout_cap
from anyretry.http._private import AIOHTTP_CALL
from anyretry.http._terms import Protection, Terms

_GUARDS_FIRST = 0.002  # A `Timeout` sets the deadline too, and its error says more than ours.


def install(session: Any, protection: Protection) -> None:
    aiohttp = sys.modules["aiohttp"]
    _private.check_aiohttp(session, aiohttp)
    outer = _private.beneath(session, AIOHTTP_CALL)

    async def call(method: str, str_or_url: Any, **options: Any) -> Any:
        terms = protection.terms
        # Each hop has a new request, so each is given the key.
        key = new_idempotency_key() if terms.key_header and method.upper() in WRITES else None
        uploads = Uploads(terms.policy.allow_spent_arguments)

        def send_one(request: Any, handler: Function) -> Any:
            terms.add_key(request, key)
            return _Hop(terms, request, uploads, aiohttp, handler).arun()

        if (middlewares := options.get("middlewares")) is None:
            middlewares = _private.aiohttp_middlewares(session)
        options["middlewares"] = (*(middlewares or ()), send_one)
        with terms.time_limit(_total(session, options, aiohttp)):
            return await getattr(outer, AIOHTTP_CALL)(session, method, str_or_url, **options)

    _private.aiohttp_stop_resending(session)
    _private.set_hook(session, AIOHTTP_CALL, call)


def _total(session: Any, options: dict[str, Any], aiohttp: Any) -> float | None:
    """Find aiohttp's own limit for the whole call, which no sleep should run into."""
    timeout = options.get("timeout", session.timeout)
    if timeout is not None and not isinstance(timeout, int | float | aiohttp.ClientTimeout):
        timeout = session.timeout  # It was aiohttp's marker for "not given".
    total = getattr(timeout, "total", timeout)
    return total if total is not None and total > 0 else None


class _Hop(Hop):
    def __init__(
        self, terms: Terms, request: Any, uploads: Uploads, aiohttp: Any, handler: Function
    ) -> None:
        super().__init__(terms, request)
        self.uploads, self.is_streamed = uploads, True
        self._aiohttp, self._handler = aiohttp, handler

    @override
    def sources(self) -> list[Any]:
        # Only a file's payload starts again. Of any other, only a generator shows if it is whole.
        return [
            source
            if isinstance(payload, self._aiohttp.IOBasePayload) or inspect.isasyncgen(source)
            else payload
            for payload, source in _private.aiohttp_payloads(self.request.body)
            if not isinstance(source, IN_MEMORY)
        ]

    @override
    def rewind(self, sources: list[Any], uploads: Uploads) -> None:
        # Files are left to their payloads, since a `seek` here could wait for a thread.
        if not uploads.rewind(filter(inspect.isasyncgen, sources)):
            raise self._aiohttp.ClientPayloadError(SPENT)
        for payload, _ in _private.aiohttp_payloads(self.request.body):
            if isinstance(payload, self._aiohttp.IOBasePayload):
                _private.aiohttp_take_over(payload)
        for source in sources:
            uploads.note(source)

    @override
    def may_overlap(self) -> bool:
        # Copies would share the request's one wait for "100 Continue".
        return "Expect" not in self.request.headers and super().may_overlap()

    @override
    async def exchange(self) -> Any:
        if self.sent > 1:
            self.request.update_expect_continue()  # That wait ended with the last attempt.
        cap = timeout_cap()
        async with asyncio.timeout(None if cap is None else cap + _GUARDS_FIRST):
            return await self._handler(self.request)

    @override
    def raise_for_status(self, response: Any) -> None:
        if response.status >= FIRST_ERROR_STATUS:  # aiohttp's own method would discard the body.
            raise self._aiohttp.ClientResponseError(
                response.request_info,
                (),
                status=response.status,
                message=response.reason or "",
                headers=response.headers,
            )
