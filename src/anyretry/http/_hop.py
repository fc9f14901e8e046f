"""One request, below a client's redirects, auth and hooks. `protect` makes its decisions here.

A hop is a callable that the policy retries like any other. It raises the client's own error for a
bad status, so that `retry_on`, rules and guards judge that; if retrying ends on such an error, the
response is returned after all.
"""

from contextlib import AsyncExitStack
from typing import Any

from typing_extensions import override

from anyretry._classify.http import WRITES, status_of
from anyretry._classify.judge import is_safe_to_repeat
from anyretry._classify.matcher import Reason
from anyretry._classify.resends import mark_resent
from anyretry._errors import AttemptTimeout, Rejected
from anyretry._retry.calls import async_retried, retried
from anyretry._safety.own import KnowsItsHazards
from anyretry._safety.responses import aclose_response, close_response, stand_in, stood_for
from anyretry._scopes.scope import ROOT, current_level, time_left
from anyretry.http._bodies import Uploads
from anyretry.http._terms import Terms

FIRST_ERROR_STATUS = 400

_SHORTEST_TIMEOUT = 0.001  # urllib3 refuses 0, and a socket takes it for "do not block".


def timeout_cap() -> float | None:
    """Give the longest that any of a client's timeouts may be now."""
    left = None if current_level() is ROOT else time_left()
    return None if left is None else max(left, _SHORTEST_TIMEOUT)


def capped(timeout: float | None, cap: float) -> float:
    return cap if timeout is None else min(timeout, cap)


class Hop(KnowsItsHazards):
    """A client's adapter overrides the methods down to `raise_for_status`, and calls a `run`.

    `first` is the error or the response of an attempt that was made before there was a hop.
    """

    __slots__ = (
        *("_first", "_is_in_doubt", "_is_pending", "_streams", "_turn"),
        *("is_streamed", "request", "sent", "terms", "uploads"),
    )

    def __init__(self, terms: Terms, request: Any, first: Any = None) -> None:
        self.terms, self.request, self._first = terms, request, first
        self.uploads: Uploads | None = None
        self.is_streamed = False
        self.sent = 0
        self._is_pending = False  # A request has gone out since the last outcome was judged.
        self._is_in_doubt = False  # One that was to be sent again may have taken effect.
        self._streams: list[Any] = []  # Responses that may hold a connection.

    def host(self) -> str:
        return self.request.url.host or ""

    def sources(self) -> list[Any]:
        """List the files and iterators that the request's body is read from."""
        raise NotImplementedError

    def rewind(self, sources: list[Any], uploads: Uploads) -> None:
        """Get those ready to be read, or raise if they are used up."""
        raise NotImplementedError

    def exchange(self) -> Any:
        """Send the request once, within `timeout_cap`, and read a reply that is not streamed."""
        raise NotImplementedError

    def raise_for_status(self, response: Any) -> None:
        """Raise for a status of 400 or more, and leave the response as it is."""
        if response.status_code >= FIRST_ERROR_STATUS:
            response.raise_for_status()

    @property
    def _anyretry_name(self) -> str:
        return f"{self.request.method} {self.host()}"

    @override
    def hazard(self, outcome: Any, match: Reason | None) -> str | None:
        # An abandoned thread may yet send the request, or read its body.
        is_running = isinstance(outcome, AttemptTimeout) and outcome.still_running
        is_safe = (
            isinstance(outcome, Rejected)
            or (self.sent > 0 and not self._is_pending and not is_running)  # `before_retry` failed.
            or (match is not None and is_safe_to_repeat(outcome))
        )
        if not (is_safe or match == "status" or self._is_vouched_for()):
            return "may_have_applied"
        self._is_in_doubt |= not (is_safe or 400 <= (status_of(outcome) or 0) < 500)
        self._is_pending = False
        if self.terms.policy.allow_spent_arguments or not (sources := self.sources()):
            return None
        is_spent = is_running or (self.uploads and not self.uploads.can_replay(sources))
        return "spent_argument" if is_spent else None

    @override
    def may_overlap(self) -> bool:
        return self._is_vouched_for() and not self.sources()

    def _is_vouched_for(self) -> bool:
        request, terms = self.request, self.terms
        return request.method not in WRITES or terms.policy.idempotent or terms.has_key(request)

    def run(self) -> Any:
        response = None
        try:
            response = retried(self.terms.policy, self)(self.request)
        except BaseException as error:
            if (response := stood_for(error)) is None:
                self._settle(error)
                raise
        finally:
            self._turn = object()
            if self._streams:
                self._close_all_but(response)
        return self._settle(response)

    async def arun(self) -> Any:
        response = None
        try:
            try:
                response = await async_retried(self.terms.policy, self, self._attempt)(self.request)
            except Exception as error:
                if (response := stood_for(error)) is None:
                    raise
            if len(self._streams) > 1:
                await self._aclose_all_but(response)
        except BaseException as error:
            self._settle(error)
            await self._aclose_all_but(None)
            raise
        return self._settle(response)

    def __call__(self, request: Any) -> Any:
        """Make a sync attempt. One that `Timeout` abandoned may be answered at any time after."""
        self._turn = turn = object()
        if self._streams:
            self._close_all_but(None)
        response = self.exchange() if self._begin() else self._replay()
        if self.is_streamed:
            self._streams.append(response)
            if self._turn is not turn:
                close_response(response)
        return self._judged(response)

    async def _attempt(self, request: Any) -> Any:
        response = await self.exchange() if self._begin() else self._replay()
        if self.is_streamed:
            self._streams.append(response)
        return self._judged(response)

    def _begin(self) -> bool:
        """Start an attempt, and tell whether it has yet to be made."""
        if self._first is None and (sources := self.sources()):
            self.uploads = self.uploads or Uploads(self.terms.policy.allow_spent_arguments)
            self.rewind(sources, self.uploads)
        self._is_in_doubt |= self._is_pending  # This is a hedge's copy.
        self._is_pending = True
        self.sent += 1
        return self._first is None

    def _replay(self) -> Any:
        try:
            if isinstance(self._first, BaseException):
                raise self._first
            return self._first
        finally:
            self._first = None

    def _judged(self, response: Any) -> Any:
        try:
            self.raise_for_status(response)
        except Exception as error:
            stand_in(error, response)
            raise
        return response

    def _settle(self, outcome: Any) -> Any:
        """Keep an outer retry from taking the last attempt's fate for that of them all."""
        if self._is_in_doubt:
            mark_resent(outcome)
        return outcome

    def _close_all_but(self, kept: object) -> None:
        while self._streams:
            if (response := self._streams.pop()) is not kept:
                close_response(response)

    async def _aclose_all_but(self, kept: object) -> None:
        async with AsyncExitStack() as stack:  # Which goes on to the next after a cancel.
            for response in self._streams:
                if response is not kept:
                    stack.push_async_callback(aclose_response, response)
