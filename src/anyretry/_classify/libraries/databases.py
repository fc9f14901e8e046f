"""Database drivers, pools and key-value stores."""

import re
from typing import Any

from anyretry._classify.codes import (
    BAD_TLS,
    UNKNOWN_HOST,
    by_pooler_text,
    by_sqlstate,
    mentions,
    sqlstate_verdict,
    unquoted,
)
from anyretry._classify.http import read
from anyretry._classify.verdict import (
    CONNECTING,
    NETWORK,
    NO_EFFECT,
    PERMANENT,
    THROTTLED_MIDWAY,
    TRANSIENT,
    Answer,
    Rules,
    Verdict,
)

_BAD_SETUP = (
    *("authentication failed", "does not exist", "no password supplied", "pg_hba.conf"),
    *UNKNOWN_HOST,
    *BAD_TLS,
)
_NOT_CONNECTED = (
    "Connection refused",
    "Temporary failure in name resolution",
    "connection slots are reserved",
    "the database system is ",
    "timeout expired",
    "too many clients already",
    "too many connections for",
)
_CONNECTION_LOST = (
    "Connection reset by peer",
    "Connection timed out",
    "Network is unreachable",
    "No route to host",
    "Operation timed out",
    "SSL SYSCALL error",
    "SSL connection has been closed unexpectedly",
    "server closed the connection unexpectedly",
    "terminating connection due to",
)


def _libpq(error: Any) -> Answer:
    if verdict := by_sqlstate(error):
        return verdict
    text = unquoted(error)  # libpq has no code for a failed or lost connection.
    if mentions(text, *_BAD_SETUP):
        return PERMANENT
    if mentions(text, *_NOT_CONNECTED):
        return NO_EFFECT
    return by_pooler_text(text) or (TRANSIENT if mentions(text, *_CONNECTION_LOST) else PERMANENT)


def _sqlite(error: Any) -> Answer:
    code = read(error, "sqlite_errorcode")  # The low byte is the primary code, and 5 is BUSY.
    busy = error.args == ("database is locked",) if code is None else code & 0xFF == 5
    return NO_EFFECT if busy else PERMANENT


_MYSQL_CODES: dict[object, Answer] = {
    1020: TRANSIENT,  # A row changed after the snapshot was taken
    1040: NO_EFFECT,  # Too many connections
    1053: TRANSIENT,  # Shutting down
    **dict.fromkeys(range(1158, 1162), TRANSIENT),  # The server could not read or write
    1203: NO_EFFECT,  # Too many connections for the user
    1205: TRANSIENT,  # Lock wait timeout, which undoes only the one statement
    1213: NO_EFFECT,  # Deadlock
    1927: TRANSIENT,  # Connection killed
    2002: CONNECTING,
    2003: CONNECTING,
    2006: NETWORK,  # Server has gone away
    2013: NETWORK,  # Connection lost
    2055: NETWORK,  # The same, with the system's error
    3101: NO_EFFECT,  # Rolled back by a conflict in group replication
    4031: TRANSIENT,  # Cut off for idling
}
# These numbers stand for several things, of which one will pass.
_MYSQL_PHRASES: dict[object, str] = {
    1047: "WSREP",  # A Galera node that is not ready
    1226: "max_user_connections",
    2005: "(-3)",  # EAI_AGAIN
}


def _by_mysql_code(code: object, message: object) -> Answer:
    if code in _MYSQL_PHRASES and mentions(message, _MYSQL_PHRASES[code]):
        return NO_EFFECT
    return _MYSQL_CODES.get(code, PERMANENT)


def _mysql(error: Any) -> Answer:
    """Go by the number. MySQL's SQLSTATE calls a packet that is too large a failed link."""
    return _by_mysql_code(read(error, "errno") or next(iter(error.args), None), error)


# Azure SQL, while it moves a database or sheds load.
_SQL_SERVER_CODES = {10928, 10929, 40197, 40501, 40613, 49918, 49919, 49920}


def _odbc(error: Any) -> Answer:
    if len(error.args) != 2:
        return PERMANENT
    state, text = error.args[0], unquoted(error.args[1])
    native = int(found[1]) if (found := re.search(r"\((\d+)\) \(SQL\w+\)", text)) else None
    if native and mentions(text, "[MySQL]", "[ma-"):
        return _by_mysql_code(native, text)
    if native in _SQL_SERVER_CODES and mentions(text, "[SQL Server]"):
        return TRANSIENT
    if mentions(text, *_BAD_SETUP):
        return PERMANENT  # Drivers use "could not connect" for a wrong password too.
    if state == "HYT00" and mentions(text, "Login timeout"):  # Otherwise a statement's timeout.
        return NO_EFFECT
    return sqlstate_verdict(state, text)


# A node is unreachable, shutting down or no longer the primary. PyMongo retries reads on these.
_MONGO_CODES = {6, 7, 89, 91, 134, 189, 262, 9001, 10107, 11600, 11602, 13435, 13436}
_COSMOS_THROTTLED = 16500


def _mongo(error: Any) -> Verdict:
    has, code = error.has_error_label, read(error, "code")
    if (has("SystemOverloadedError") and has("RetryableError")) or code == _COSMOS_THROTTLED:
        return THROTTLED_MIDWAY
    if has("TransientTransactionError"):
        return NO_EFFECT
    return TRANSIENT if has("RetryableWriteError") or code in _MONGO_CODES else PERMANENT


def _mongo_selection(error: Any) -> Answer:
    return PERMANENT if mentions(error, *UNKNOWN_HOST, *BAD_TLS) else TRANSIENT


_REDIS: Rules = {
    "AuthenticationError": PERMANENT,
    "AuthorizationError": PERMANENT,
    "BusyLoadingError": NO_EFFECT,
    "MaxConnectionsError": NO_EFFECT,
    "ConnectionError": NETWORK,
    "TimeoutError": TRANSIENT,
    "ClusterDownError": TRANSIENT,
    "TryAgainError": NO_EFFECT,
    "ResponseError": lambda error: NO_EFFECT if str(error).startswith("BUSY ") else PERMANENT,
}

RULES: dict[str, Rules] = {
    "MySQLdb": {"MySQLError": _mysql},
    "_mysql_connector": {"MySQLInterfaceError": _mysql},  # Beneath the errors of its C version.
    "asyncmy": {"MySQLError": _mysql},
    "mariadb": {"Error": _mysql},
    "mysql": {
        "ConnectionTimeoutError": NO_EFFECT,
        "PoolError": lambda error: NO_EFFECT if mentions(error, "pool exhausted") else PERMANENT,
        "ReadTimeoutError": TRANSIENT,
        "WriteTimeoutError": TRANSIENT,
        "Error": _mysql,
    },
    "pg8000": {
        "DatabaseError": lambda error: sqlstate_verdict(error.args[0]["C"], error.args[0]["M"]),
        "InterfaceError": lambda error: NETWORK if error.args == ("network error",) else None,
    },
    "psycopg": {"ConnectionTimeout": NO_EFFECT, "OperationalError": _libpq},
    "psycopg2": {"DatabaseError": _libpq},
    "psycopg_pool": {"PoolTimeout": NO_EFFECT, "TooManyRequests": NO_EFFECT},
    "pymongo": {
        "ServerSelectionTimeoutError": _mongo_selection,
        "WaitQueueTimeoutError": TRANSIENT,
        "AutoReconnect": NETWORK,
        "PyMongoError": _mongo,
    },
    "pymysql": {"MySQLError": _mysql},  # aiomysql raises these too.
    "pyodbc": {"Error": _odbc},
    "redis": _REDIS,
    "sqlalchemy": {
        "DBAPIError": lambda error: NETWORK if error.connection_invalidated else None,
        "TimeoutError": NO_EFFECT,
    },
    "sqlite3": {"Error": _sqlite},
    "valkey": _REDIS,
}
