"""Vendors' SDKs, and gRPC. What an SDK would retry by itself is transient, except for a 501."""

from collections.abc import Container
from typing import Any

from anyretry._classify import bodies
from anyretry._classify.codes import BAD_TLS, mentions
from anyretry._classify.hints import asked_wait
from anyretry._classify.http import by_status, codes_of, header, headers_of, read, status_of
from anyretry._classify.origins import is_a, package_of
from anyretry._classify.trailers import forbids_retry, trailer_wait
from anyretry._classify.verdict import (
    NETWORK,
    PERMANENT,
    THROTTLED,
    THROTTLED_MIDWAY,
    TRANSIENT,
    Answer,
    Rules,
    Verdict,
)

_SERVER_ERRORS = frozenset(range(500, 600)) - {501}
_SERVER_ERRORS_AND_LOCKS = _SERVER_ERRORS | {408, 409}
_SERVER_FAILED = r"apierror|internal|overloaded|servererror|timeout|unavailable"


def _by_status_or(error: Exception, retried: Container[object]) -> Verdict | None:
    """Judge by the general rule, and add the statuses that an SDK retries besides."""
    verdict = by_status(error)
    return TRANSIENT if verdict is PERMANENT and status_of(error) in retried else verdict


def _as_told(error: Exception, name: str, verdict: Verdict | None) -> Verdict | None:
    """Let the vendor's own header overrule a verdict, either way."""
    word = (header(error, name) or "").lower()
    if word == "false":
        return PERMANENT._replace(throttled=verdict is not None and verdict.throttled)
    if word == "true" and verdict is PERMANENT and not bodies.says_unpaid(codes_of(error)):
        return TRANSIENT
    return verdict


def _llm_reply(error: Exception) -> Answer:
    verdict = _by_status_or(error, _SERVER_ERRORS_AND_LOCKS) or _in_stream(codes_of(error))
    return _as_told(error, "x-should-retry", verdict)


def _in_stream(codes: list[str]) -> Verdict | None:
    """Judge an error that arrived under status 200, after some of the work was done."""
    statuses = {int(code) for code in codes if len(code) == 3 and code.isdecimal()}
    if bodies.says_unpaid(codes):
        return None
    if 429 in statuses or bodies.says_too_fast(codes):
        return THROTTLED_MIDWAY
    if statuses:
        return TRANSIENT if statuses <= _SERVER_ERRORS_AND_LOCKS else None
    return TRANSIENT if bodies.any_says(codes, _SERVER_FAILED) else None


def _llm_connection(error: Exception) -> Answer:
    # This can wrap whatever went wrong while sending, bugs too.
    cause = error.__cause__
    return NETWORK if cause is None or package_of(type(cause)) in ("httpx", "httpx2") else None


def _stripe(error: Exception) -> Answer:
    is_limited = is_a(error, "stripe.RateLimitError")  # It can come as a 400.
    verdict = THROTTLED if is_limited else _by_status_or(error, _SERVER_ERRORS_AND_LOCKS)
    return _as_told(error, "stripe-should-retry", verdict)


def _azure(error: Exception) -> Answer:
    headers = headers_of(error)
    if headers("x-ms-error-code") == "ServerBusy":  # Storage throttles with a 503.
        return THROTTLED
    verdict = _by_status_or(error, _SERVER_ERRORS - {505})
    is_invited = headers("retry-after") or asked_wait(headers) is not None
    return TRANSIENT if verdict is PERMANENT and is_invited else verdict


def _grpc(error: Any) -> Answer:
    code, details = error.code().name, error.details()
    if forbids_retry(error) or mentions(details, *BAD_TLS):
        return PERMANENT
    if trailer_wait(error) is not None:
        # Without a hint this code may be a hard limit, or a reply that was too large.
        return THROTTLED_MIDWAY if code == "RESOURCE_EXHAUSTED" else TRANSIENT
    return TRANSIENT if code in ("UNAVAILABLE", "DEADLINE_EXCEEDED") else PERMANENT


def _google(error: Exception) -> Answer:
    """Over gRPC too, Google's errors have the status that the same call would get over HTTP."""
    if is_a(call := read(error, "response"), "grpc.RpcError"):
        if forbids_retry(call) or mentions(call.details(), "larger than max", *BAD_TLS):
            return PERMANENT
        if trailer_wait(call) is not None:
            return _grpc(call)
    if is_a(error, "google.Aborted"):  # A transaction that lost to another.
        return TRANSIENT
    return _by_status_or(error, {500})


_LLM: Rules = {
    "APITimeoutError": NETWORK,
    "APIConnectionError": _llm_connection,
    "APIError": _llm_reply,
    "RetryableError": TRANSIENT,
}

RULES: dict[str, Rules] = {
    "anthropic": _LLM,
    "azure": {
        "IncompleteReadError": TRANSIENT,
        "HttpResponseError": _azure,
        "ServiceRequestError": NETWORK,
        "ServiceResponseError": NETWORK,
    },
    "google": {
        "APIError": _google,
        "GoogleAPICallError": _google,
        "GoogleAuthError": lambda error: TRANSIENT if error.retryable else None,
    },
    "googleapiclient": {"HttpError": _google},
    "grpc": {"RpcError": _grpc},
    "openai": _LLM,
    "stripe": {
        "APIConnectionError": lambda error: NETWORK if error.should_retry else None,
        "StripeError": _stripe,
    },
}
