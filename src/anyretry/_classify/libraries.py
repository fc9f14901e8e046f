"""What is particular to each client library. To teach anyretry a new one, add a row to `RULES`.

A row maps class names in one top-level package to a verdict, an `Unless`, or a function that gives
one of those or None. The nearest class in an error's ancestry counts. Where no row answers, the
general rules in `judge` do: the HTTP status, SQLSTATE, errno, and the cause.
"""

import re
import socket
from collections.abc import Callable
from typing import Any, TypeAlias

from anyretry._classify.codes import by_sqlstate, sqlstate_verdict
from anyretry._classify.http import header, read
from anyretry._classify.verdict import NO_EFFECT, PERMANENT, TRANSIENT, Unless, Verdict

Answer: TypeAlias = Verdict | Unless | None
Rule: TypeAlias = Answer | Callable[[Any], Answer]

CONNECTING = Unless(NO_EFFECT)
NETWORK = Unless(TRANSIENT)

_LONGEST_TEXT = 4000
_UNKNOWN_HOST = ("Name or service not known", "nodename nor servname", "No address associated")
_BAD_TLS = ("CERTIFICATE_VERIFY_FAILED", "certificate verify failed", "WRONG_VERSION_NUMBER")


def _mentions(text: str, *phrases: str) -> bool:
    return any(phrase in text for phrase in phrases)


def _aws(error: Any) -> Answer:
    code = error.response.get("Error", {}).get("Code") or ""
    if "Throttl" in code or code in (
        "BandwidthLimitExceeded",
        "ProvisionedThroughputExceededException",
        "RequestLimitExceeded",
        "SlowDown",
        "TooManyRequestsException",
    ):
        return NO_EFFECT
    if code in (
        "PriorRequestNotComplete",
        "RequestTimeout",
        "RequestTimeoutException",
        "TransactionInProgressException",
    ):
        return TRANSIENT
    return None


def _llm_reply(error: Any) -> Answer:
    codes = [read(error, name) for name in ("type", "code", "error_code")]
    if "insufficient_quota" in codes or str(codes[-1]).endswith("spend_limit_reached"):
        return PERMANENT  # These come as 429, but last until somebody pays.
    if header(error, "x-should-retry") == "false":
        return PERMANENT
    # In a stream these arrive under status 200, after some of the work is done.
    status = read(error, "status_code")
    if status == 529 or "overloaded_error" in codes:
        return TRANSIENT
    return TRANSIENT if status == 200 and "rate_limit_error" in codes else None


def _grpc(error: Any) -> Answer:
    code = error.code().name
    if code == "UNAVAILABLE" and not _mentions(error.details() or "", *_BAD_TLS):
        return TRANSIENT
    return TRANSIENT if code == "DEADLINE_EXCEEDED" else PERMANENT


def _libpq(error: Any) -> Answer:
    if (verdict := by_sqlstate(error)) is not None:
        return verdict
    # libpq has no code for a failed or lost connection. Quoted names could say anything.
    text = re.sub(r'"[^"]*"', "", str(error)[:_LONGEST_TEXT])
    if _mentions(text, "authentication failed", "does not exist", "pg_hba.conf", *_BAD_TLS):
        return PERMANENT
    if _mentions(
        text,
        "Connection refused",
        "Temporary failure in name resolution",
        "connection slots are reserved",
        "the database system is ",
        "timeout expired",
        "too many clients already",
        "too many connections for",
    ):
        return NO_EFFECT
    if _mentions(
        text,
        "Connection reset by peer",
        "Connection timed out",
        "Network is unreachable",
        "No route to host",
        "SSL SYSCALL error",
        "SSL connection has been closed unexpectedly",
        "server closed the connection unexpectedly",
        "terminating connection due to",
    ):
        return TRANSIENT
    return PERMANENT


def _sqlite(error: Any) -> Answer:
    code = read(error, "sqlite_errorcode")  # The low byte is the primary code, and 5 is BUSY.
    busy = error.args == ("database is locked",) if code is None else code & 0xFF == 5
    return NO_EFFECT if busy else PERMANENT


_MYSQL: dict[object, Answer] = {
    1040: NO_EFFECT,  # Too many connections
    1053: TRANSIENT,  # Shutting down
    1205: TRANSIENT,  # Lock wait timeout, which undoes only the one statement
    1213: NO_EFFECT,  # Deadlock
    2003: CONNECTING,
    2006: NETWORK,  # Server has gone away
    2013: NETWORK,  # Connection lost
}


def _mongo(error: Any) -> Answer:
    return NO_EFFECT if error.has_error_label("TransientTransactionError") else PERMANENT


def _mongo_selection(error: Any) -> Answer:
    # Never NO_EFFECT: the driver may have sent the write once, and been looking to resend it.
    return PERMANENT if _mentions(str(error), *_UNKNOWN_HOST, *_BAD_TLS) else TRANSIENT


_HTTPX: dict[str, Rule] = {
    "ConnectError": CONNECTING,
    "ConnectTimeout": NO_EFFECT,
    "PoolTimeout": NO_EFFECT,
    "TimeoutException": TRANSIENT,
    "NetworkError": NETWORK,
    "RemoteProtocolError": TRANSIENT,
}
_LLM: dict[str, Rule] = {
    "APITimeoutError": NETWORK,
    # This wraps whatever went wrong while sending, bugs too, so a cause must speak for itself.
    "APIConnectionError": lambda error: None if error.__cause__ else TRANSIENT,
    "APIError": _llm_reply,
}

RULES: dict[str, dict[str, Rule]] = {
    # The standard library, and trio
    "builtins": {
        "ConnectionRefusedError": NO_EFFECT,
        "BrokenPipeError": TRANSIENT,
        "ConnectionAbortedError": TRANSIENT,
        "ConnectionResetError": TRANSIENT,
        "TimeoutError": TRANSIENT,
    },
    "http": {"IncompleteRead": TRANSIENT},
    "socket": {"gaierror": lambda e: NO_EFFECT if e.errno == socket.EAI_AGAIN else PERMANENT},
    "sqlite3": {"Error": _sqlite},
    "ssl": {
        "SSLEOFError": TRANSIENT,
        "SSLSyscallError": TRANSIENT,
        "SSLZeroReturnError": TRANSIENT,
        "SSLError": lambda e: TRANSIENT if "UNEXPECTED_EOF" in str(e) else PERMANENT,
    },
    "trio": {"TooSlowError": TRANSIENT},
    # HTTP and RPC
    "aiohttp": {
        "ClientConnectorError": CONNECTING,
        "ConnectionTimeoutError": NO_EFFECT,
        "ClientOSError": NETWORK,
        "ClientPayloadError": NETWORK,
        "ContentEncodingError": PERMANENT,
        "ContentLengthError": TRANSIENT,  # These two have a made-up status of 400.
        "TransferEncodingError": TRANSIENT,
        "ServerDisconnectedError": TRANSIENT,
    },
    "grpc": {"RpcError": _grpc},
    "httpcore": _HTTPX,
    "httpcore2": _HTTPX,
    "httpx": _HTTPX,
    "httpx2": _HTTPX,
    "requests": {
        "ChunkedEncodingError": TRANSIENT,
        "ConnectTimeout": CONNECTING,
        "SSLError": None,
        "ConnectionError": NETWORK,
        "Timeout": TRANSIENT,
    },
    "urllib3": {
        "ConnectTimeoutError": CONNECTING,
        "EmptyPoolError": NO_EFFECT,
        "ProtocolError": NETWORK,
        "TimeoutError": TRANSIENT,
    },
    # Cloud and LLM APIs
    "anthropic": _LLM,
    "openai": _LLM,
    "botocore": {
        "ClientError": _aws,
        "ConnectTimeoutError": CONNECTING,
        "EndpointConnectionError": CONNECTING,
        "ConnectionClosedError": NETWORK,
        "ConnectionError": NETWORK,
        "IncompleteReadError": TRANSIENT,
        "ReadTimeoutError": TRANSIENT,
        "ResponseStreamingError": NETWORK,
    },
    # Databases
    "pg8000": {"DatabaseError": lambda e: sqlstate_verdict(e.args[0]["C"])},
    "psycopg": {"ConnectionTimeout": NO_EFFECT, "OperationalError": _libpq},
    "psycopg2": {"DatabaseError": _libpq},
    "psycopg_pool": {"PoolTimeout": NO_EFFECT, "TooManyRequests": NO_EFFECT},
    "pymongo": {
        "ServerSelectionTimeoutError": _mongo_selection,
        "WaitQueueTimeoutError": TRANSIENT,
        "AutoReconnect": NETWORK,
        "PyMongoError": _mongo,
    },
    "pymysql": {"MySQLError": lambda e: _MYSQL.get(e.args[0], PERMANENT)},
    "redis": {
        "AuthenticationError": PERMANENT,
        "AuthorizationError": PERMANENT,
        "BusyLoadingError": NO_EFFECT,
        "MaxConnectionsError": NO_EFFECT,
        "ConnectionError": NETWORK,
        "TimeoutError": TRANSIENT,
        "ClusterDownError": TRANSIENT,
        "TryAgainError": NO_EFFECT,
        "ResponseError": lambda e: NO_EFFECT if str(e).startswith("BUSY ") else PERMANENT,
    },
    "sqlalchemy": {
        "DBAPIError": lambda e: NETWORK if e.connection_invalidated else None,
        "TimeoutError": NO_EFFECT,
    },
}

# Libraries give their own network errors these names. Only the class itself counts, not its
# ancestors: redis-py, for one, derives its wrong-password error from its ConnectionError.
COMMON_NAMES: dict[str, Rule] = dict.fromkeys(
    ("ConnectionError", "ConnectionTimeout", "ConnectTimeout", "ReadTimeout", "TimeoutError"),
    NETWORK,
)
