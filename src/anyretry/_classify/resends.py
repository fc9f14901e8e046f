"""Proof that the request which failed was the only one that a client sent.

A POST that was processed and then redirected to a dead port ends in a plain "connection refused",
and so does one that the client resent by itself. So each library that a failure passed through must
be one that never resends, or must show that it did not. Every test here looks for evidence that
there was one request, never for signs of a second: when a client changes, the answer becomes no.
"""

import sys
from collections.abc import Callable
from functools import partial
from types import FrameType
from typing import Any

from anyretry._classify.http import WRITES, header, holders_of, read, status_of
from anyretry._classify.origins import frames_of, held_in, is_a, package_at, package_of

_Chain = list[BaseException]  # An error, the one inside it, and so on.
_Frames = list[FrameType]

_NEVER_RESEND = frozenset(
    {
        # Plumbing
        *("aiohappyeyeballs", "anyio", "anyretry", "boto3", "eventlet", "gevent", "httpcore"),
        *("httpcore2", "outcome", "socks", "trio", "truststore", "uvloop", "wrapt"),
        # Tracers, and stand-ins for tests
        *("ddtrace", "newrelic", "opentelemetry", "sentry_sdk"),
        *("aioresponses", "pytest_httpx", "requests_mock", "responses", "respx"),
        # Databases
        *("MySQLdb", "aiomysql", "aiosqlite", "asyncmy", "asyncpg", "django", "mariadb", "mysql"),
        *("pg8000", "psycopg", "psycopg2", "psycopg_pool", "pymysql", "sqlalchemy", "sqlmodel"),
        # Other protocols
        *("aiosmtplib", "paramiko", "pika"),
    }
)
# Any installed library that we do not know is doubted. These are, wherever they stand.
_RESEND_UNSEEN = frozenset(
    {
        *("azure", "curl_cffi", "elastic_transport", "elasticsearch", "google", "googleapiclient"),
        *("httplib2", "s3transfer", "stripe", "tornado", "websockets", "xmlrpc"),
        *("backoff", "stamina", "tenacity"),
    }
)
_RESENT = "_anyretry_resent"


def mark_resent(outcome: object) -> None:
    """Note on an error or a response that an earlier send of its request may have taken effect."""
    vars(outcome)[_RESENT] = True


def was_resent(outcome: object) -> bool:
    return _RESENT in getattr(outcome, "__dict__", ())


def sent_once(chain: _Chain) -> bool:
    """Tell whether there is proof. A client that has changed may make this raise instead."""
    passed: dict[str, _Frames] = {}
    for error in chain:
        if package_of(type(error)) in _RESEND_UNSEEN:
            return False
        if not all(map(_is_first_reply, holders_of(error))):
            return False
        for frame in frames_of(error):
            passed.setdefault(package_at(frame), []).append(frame)

    is_outermost = True
    for package, frames in passed.items():
        if package in _RESEND_UNSEEN:
            return False
        if package in _PROOFS:
            if not _PROOFS[package](frames, chain):
                return False
        elif package in _NEVER_RESEND or package in sys.stdlib_module_names:
            continue
        # The outermost code is the function being retried, which its author vouches for.
        elif not is_outermost and _is_installed(frames[0]):
            return False
        is_outermost = False
    return True


def _is_installed(frame: FrameType) -> bool:
    path = frame.f_code.co_filename
    return "site-packages" in path or "dist-packages" in path


def _is_first_reply(reply: Any) -> bool:
    """Ask a response, which knows its own past even if the error was raised long after it came."""
    if was_resent(reply):
        return False
    if is_a(reply, "requests.Response"):
        return not reply.history and (reply.raw is None or _is_first_reply(reply.raw))
    if is_a(reply, "urllib3.BaseHTTPResponse") or is_a(reply, "urllib3.HTTPResponse"):
        return reply.retries is None or not reply.retries.history
    if is_a(reply, "httpx.Response") or is_a(reply, "httpx2.Response"):
        return not reply.history
    if is_a(reply, "aiohttp.ClientResponse") or is_a(reply, "aiohttp.ClientResponseError"):
        return not reply.history
    if type(reply) is dict:  # botocore
        return not reply.get("ResponseMetadata", {}).get("RetryAttempts")
    return package_of(type(reply)) not in _RESEND_UNSEEN


def _one_exchange(request: str, response: str, frames: _Frames, chain: _Chain) -> bool:
    """The client holds one request, and no response but the one that the error is about."""
    requests, responses = held_in(frames, request), held_in(frames, response)
    if any(map(was_resent, responses)):
        return False
    is_answered = any(status_of(error) is not None for error in chain)
    return bool(requests or responses) and len(requests) <= 1 and len(responses) <= is_answered


def _locals_named(frames: _Frames, name: str) -> list[Any]:
    return [frame.f_locals[name] for frame in frames if name in frame.f_locals]


def _aiohttp(frames: _Frames, chain: _Chain) -> bool:
    request, response = "aiohttp.ClientRequest", "aiohttp.ClientResponse"
    if not _one_exchange(request, response, frames, chain):
        return False
    # After a disconnect it resends once, in silence, unless the method is POST or PATCH.
    method = (held_in(frames, request) or held_in(frames, response))[0].method
    sessions = held_in(frames, "aiohttp.ClientSession")
    if method in WRITES or (sessions and sessions[0]._retry_connection is False):
        return True
    if has_resend_left := _locals_named(frames, "retry_persistent_connection"):
        return has_resend_left == [True]
    return method in ("GET", "HEAD")


def _urllib3(frames: _Frames, chain: _Chain) -> bool:
    retries = held_in(frames, "urllib3.Retry")
    return bool(retries) and all(past.error in chain for each in retries for past in each.history)


def _botocore(frames: _Frames, chain: _Chain) -> bool:
    for error in chain:
        if is_a(error, "botocore.ClientError"):
            return bool(read(error, "response")["ResponseMetadata"]["RetryAttempts"] == 0)
    return _locals_named(frames, "attempts") == [1]


def _llm(frames: _Frames, chain: _Chain) -> bool:
    return any(header(read(error, "request"), "x-stainless-retry-count") == "0" for error in chain)


def _mongo(frames: _Frames, chain: _Chain) -> bool:
    # However often it was sent, it was in a transaction that is now rolled back.
    errors: list[Any] = [error for error in chain if is_a(error, "pymongo.PyMongoError")]
    return any(error.has_error_label("TransientTransactionError") for error in errors)


def _redis(package: str, frames: _Frames, chain: _Chain) -> bool:
    for frame in frames:
        owner = type(frame.f_locals.get("self")).__name__
        if "Cluster" in owner or "MultiDB" in owner:
            return False  # These have a loop of their own, above the connection's.
        if frame.f_code.co_name == "get_connection":
            return True  # It had no connection yet to send on.
        if "failures" in frame.f_locals:
            # The count includes this failure, unless it was the server's answer.
            is_answer = any(is_a(error, f"{package}.ResponseError") for error in chain)
            return bool(frame.f_locals["failures"] <= (0 if is_answer else 1))
    return False


_PROOFS: dict[str, Callable[[_Frames, _Chain], bool]] = {
    "aiobotocore": _botocore,
    "aiohttp": _aiohttp,
    "anthropic": _llm,
    "botocore": _botocore,
    "httpx": partial(_one_exchange, "httpx.Request", "httpx.Response"),
    "httpx2": partial(_one_exchange, "httpx2.Request", "httpx2.Response"),
    "openai": _llm,
    "pymongo": _mongo,
    "redis": partial(_redis, "redis"),
    "requests": partial(_one_exchange, "requests.PreparedRequest", "requests.Response"),
    "urllib": partial(_one_exchange, "urllib.Request", "http.HTTPResponse"),
    "urllib3": _urllib3,
    "valkey": partial(_redis, "valkey"),
}
