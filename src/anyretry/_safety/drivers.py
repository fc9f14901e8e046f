"""How each database driver tells that a connection is in a transaction, without a round trip."""

import sys
from collections.abc import Callable
from typing import Any, NamedTuple

from anyretry._classify.origins import mishaps, package_of
from anyretry._safety.failures import Failure
from anyretry._safety.looking import by_class

_BUSY, _IN_TRANSACTION = 1, (2, 3)  # libpq's states.
_MYSQL_GOODBYES = (1053, 1927, 4031)  # Shutting down, killed, and idle for too long.


class Driver(NamedTuple):
    package: str  # The one whose errors it raises.
    is_open: Callable[[Any], object]  # It may raise, if the connection is closed.


def _psycopg(connection: Any) -> object:
    if (status := connection.pgconn.transaction_status) == _BUSY:  # As for an abandoned thread.
        return not connection.autocommit or connection._num_transactions
    return status in _IN_TRANSACTION


def _mysql(connection: Any) -> object:
    # This stays set after a deadlock, which undid the earlier statements without a word.
    return connection.server_status & 1


def _mysqlclient(connection: Any) -> object:
    # It has no such flag. But if its last statement is the one that failed, nobody has rolled back.
    has_failed = connection.open and connection.affected_rows() in (-1, 2**64 - 1)
    return has_failed and not connection.get_autocommit()


def _session(session: Any) -> object:
    if (transaction := session.get_transaction()) is None:
        return False
    # A session that failed to connect has a transaction only in name.
    return getattr(transaction, "_connections", True) or session.new or not session.is_active


def _django(connection: Any) -> object:
    if connection.in_atomic_block:  # The blocks around a TestCase are not there in production.
        return not all(block._from_testcase for block in connection.atomic_blocks)
    driver = driver_of(connection.connection)
    return driver and driver.is_open(connection.connection)


driver_of = by_class(
    {
        "sqlite3.Connection": Driver("sqlite3", lambda c: c.in_transaction),
        "asyncpg.Connection": Driver(
            "asyncpg", lambda c: not c.is_closed() and c.is_in_transaction()
        ),
        "pg8000.CoreConnection": Driver(
            "pg8000", lambda c: c._sock and c._transaction_status in (b"T", b"E")
        ),
        "psycopg.BaseConnection": Driver("psycopg", _psycopg),
        "psycopg2.connection": Driver(
            "psycopg2", lambda c: c.get_transaction_status() in _IN_TRANSACTION
        ),
        "aiomysql.Connection": Driver("pymysql", lambda c: not c.closed and _mysql(c)),
        "asyncmy.Connection": Driver("asyncmy", lambda c: c.connected and _mysql(c)),
        "mariadb.Connection": Driver("mariadb", _mysql),
        "mysql.MySQLConnectionAbstract": Driver("mysql", lambda c: c.in_transaction),
        "MySQLdb.Connection": Driver("MySQLdb", _mysqlclient),
        "pymysql.Connection": Driver("pymysql", lambda c: c.open and _mysql(c)),
        "pymongo.AsyncClientSession": Driver("pymongo", lambda s: s.in_transaction),
        "pymongo.ClientSession": Driver("pymongo", lambda s: s.in_transaction),
        "django.BaseDatabaseWrapper": Driver("django", _django),
        "sqlalchemy.Connection": Driver("sqlalchemy", lambda c: c.get_transaction()),
        "sqlalchemy.Session": Driver("sqlalchemy", _session),
    }
)

_MYSQL = frozenset({"asyncmy", "mariadb", "mysql", "MySQLdb", "pymysql"})
_BARE = _MYSQL | {"asyncpg", "pg8000", "psycopg", "psycopg2", "pymongo", "sqlite3"}
_TOOLKITS = frozenset({"django", "sqlalchemy"})
PACKAGES = _BARE | _TOOLKITS | {"aiomysql", "aiosqlite", "psycopg_pool"}
_toolkit_of = by_class({"django.Error": "django", "sqlalchemy.DBAPIError": "sqlalchemy"})


def drivers_behind(failure: Failure) -> set[str]:
    """Name the drivers whose connections a failure concerns."""
    packages = failure.packages
    if packages.isdisjoint(PACKAGES):
        return set()
    found = packages & _BARE
    if found:  # A toolkit's frames alone prove nothing, since they also call the user's hooks.
        found |= packages & _TOOLKITS
    found.update(filter(None, map(_toolkit_of, failure.errors)))
    # A transaction ends with its connection, though some drivers go on reporting it. A toolkit's
    # does not end until somebody rolls back.
    return found & _TOOLKITS if any(map(_is_disconnection, failure.errors)) else found


def _is_disconnection(error: BaseException) -> bool:
    package = package_of(type(error))
    if package == "pg8000":
        fields = error.args[0] if error.args else None
        return not isinstance(fields, dict) or fields.get("S") == "FATAL"
    if package not in _MYSQL:
        return False
    code = getattr(error, "errno", None) or (error.args[0] if error.args else None)
    return (
        not isinstance(code, int) or code < 1000 or 2000 <= code < 3000 or code in _MYSQL_GOODBYES
    )


def django_connections() -> list[Any]:
    """List the connections that Django keeps for this thread."""
    try:
        return list(sys.modules["django.db"].connections.all(initialized_only=True))
    except mishaps():  # It is not set up.
        return []
