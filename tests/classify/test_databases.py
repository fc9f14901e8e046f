import asyncio
import os
import signal
import socket
import sqlite3
import subprocess
import tempfile
from contextlib import ExitStack, closing
from pathlib import Path

import asyncpg
import pg8000.native
import psycopg
import psycopg2
import psycopg_pool
import pymongo
import pyodbc
import pytest
import redis
import sqlalchemy
import valkey
from redis.backoff import NoBackoff
from redis.retry import Retry

from anyretry import is_safe_to_repeat
from examples.servers import Redis, free_port, is_listening, wait_until
from tests.support.faults import error_from, judged, verdict
from tests.support.processes import in_thread, need

DRIVERS = ["psycopg", "psycopg2", "asyncpg", "sqlalchemy"]


@pytest.fixture(params=[*DRIVERS, "pg8000", "pyodbc"])
def connect(request, postgres_url):
    """Give a function that connects, with changes to the URL, and gives one that runs SQL."""

    def connect(**changes):
        url = sqlalchemy.make_url(postgres_url).set(**changes)
        dsn = url.render_as_string(hide_password=False)
        if request.param == "psycopg":
            return stack.enter_context(closing(psycopg.connect(dsn, autocommit=True))).execute
        if request.param == "psycopg2":
            connection = stack.enter_context(closing(psycopg2.connect(dsn)))
            connection.autocommit = True
            return connection.cursor().execute
        if request.param == "asyncpg":
            connection = runner.run(asyncpg.connect(dsn))
            stack.callback(lambda: runner.run(connection.close()))
            return lambda sql: runner.run(connection.execute(sql))
        if request.param == "pg8000":
            login = url.translate_connect_args(username="user")
            return stack.enter_context(pg8000.native.Connection(**login)).run
        if request.param == "pyodbc":
            login = {"uid": url.username, "pwd": url.password, "database": url.database}
            login |= {"driver": "PostgreSQL Unicode", "server": url.host, "port": url.port}
            return stack.enter_context(closing(pyodbc.connect(**login, autocommit=True))).execute
        options = {"isolation_level": "AUTOCOMMIT", "poolclass": sqlalchemy.NullPool}
        engine = sqlalchemy.create_engine(url.set(drivername="postgresql+psycopg"), **options)
        return stack.enter_context(engine.connect()).exec_driver_sql

    connect.driver = request.param
    with asyncio.Runner() as runner, ExitStack() as stack:
        yield connect


def test_postgres_connections(connect):
    assert verdict(error_from(connect, port=free_port())) == "safe"
    assert verdict(error_from(connect, password="wrong")) == "permanent"
    assert verdict(error_from(connect, database="timeout_expired")) == "permanent"


def test_postgres_statements(connect):
    run, other = connect(), connect()
    run("drop table if exists counter")
    run("create table counter as select 0 as n")
    assert verdict(error_from(run, 'table "Connection refused"')) == "permanent"
    run("begin isolation level serializable")
    run("table counter")
    other("update counter set n = 1")
    assert verdict(error_from(run, "update counter set n = 2")) == "safe"
    if connect.driver != "pyodbc":  # Its driver undoes only the statement that failed.
        assert verdict(error_from(run, "select 1")) == "permanent"
    run("rollback")


@pytest.mark.parametrize("connect", [*DRIVERS, "pyodbc"], indirect=True)
def test_a_killed_backend(connect):
    kill = "select pg_terminate_backend(pg_backend_pid()), pg_sleep(9)"
    assert verdict(error_from(connect(), kill)) == "transient"


POOLER = """
[databases]
postgres = host=127.0.0.1 port={backend} user=example password=example
[pgbouncer]
listen_addr = 127.0.0.1
listen_port = {port}
unix_socket_dir =
auth_type = any
pool_mode = transaction
default_pool_size = 1
max_client_conn = 2
"""


@pytest.fixture
def pgbouncer(postgres_url):
    """Give a pooler's port, and a function that adds a setting while it runs."""

    def add(setting):
        settings.write_text(f"{settings.read_text()}{setting}\n")
        pooler.send_signal(signal.SIGHUP)

    need("pgbouncer")
    port, backend = free_port(), sqlalchemy.make_url(postgres_url).port
    with tempfile.TemporaryDirectory() as home:
        os.chmod(home, 0o755)
        settings = Path(home, "pgbouncer.ini")
        settings.write_text(POOLER.format(backend=backend, port=port))
        user = "nobody" if os.geteuid() == 0 else None  # It refuses to run as root.
        with subprocess.Popen(["pgbouncer", "-q", settings], cwd=home, user=user) as pooler:
            try:
                wait_until(lambda: is_listening(port))
                yield port, add
            finally:
                pooler.kill()


@pytest.mark.parametrize("connect", ["psycopg", "psycopg2", "asyncpg"], indirect=True)
def test_pgbouncer(pgbouncer, connect):
    port, add_setting = pgbouncer
    assert verdict(error_from(connect, port=port, database="missing")) == "permanent"
    holder, waiter = connect(port=port), connect(port=port)
    holder("begin")
    assert verdict(error_from(connect, port=port)) == "safe"  # It has all the clients it allows.

    add_setting("query_wait_timeout = 0.01")
    # A driver may notice the hang-up before the reason for it, and then has no proof.
    assert verdict(error_from(waiter, "select 1")) in ("safe", "transient")
    kill = "select pg_terminate_backend(pg_backend_pid()), pg_sleep(9)"
    assert verdict(error_from(holder, kill)) == "transient"


def test_a_pool(postgres_url):
    with psycopg_pool.ConnectionPool(postgres_url, min_size=1) as pool, pool.connection():
        assert verdict(error_from(pool.getconn, 0.01)) == "safe"
    assert verdict(error_from(pool.getconn)) == "permanent"


def test_sqlite(tmp_path):
    with (
        closing(sqlite3.connect(tmp_path / "db", timeout=0)) as first,
        closing(sqlite3.connect(tmp_path / "db", timeout=0)) as second,
    ):
        assert (
            verdict(error_from(first.execute, 'select * from "database is locked"')) == "permanent"
        )
        first.execute("begin exclusive")
        assert verdict(error_from(second.execute, "begin exclusive")) == "safe"


@pytest.mark.parametrize("library", [redis, valkey])
def test_redis(redis_server, library):
    def command(*words, port=redis_server.port, retries=0, **options):
        retry = library.retry.Retry(library.backoff.NoBackoff(), retries)
        options |= {"retry": retry, "retry_on_error": [library.ConnectionError]}
        with library.Redis("127.0.0.1", port, **options) as client:
            client.execute_command(*words)

    command("XGROUP", "CREATE", "stream", "group", "$", "MKSTREAM")
    assert verdict(error_from(command, "XGROUP", "CREATE", "stream", "group", "$")) == "permanent"
    assert verdict(error_from(command, "PING", username="no", password="no")) == "permanent"
    assert verdict(error_from(command, "BLPOP", "none", 9, socket_timeout=0.2)) == "transient"
    assert verdict(error_from(command, "PING", port=free_port())) == "safe"

    # The command arrives, the server dies, and the client's own retry is refused.
    blocked = in_thread(error_from, command, "BLPOP", "none", 0, retries=3)
    with redis.Redis("127.0.0.1", redis_server.port) as client:
        wait_until(lambda: client.info()["blocked_clients"])
    redis_server.kill()
    assert verdict(blocked.result()) == "transient"


def test_redis_busy_with_a_script():
    need("redis-server")
    with (
        Redis("--lua-time-limit", "1") as server,
        redis.Redis("127.0.0.1", server.port, single_connection_client=True) as client,
        socket.create_connection(("127.0.0.1", server.port)) as other,
    ):
        other.sendall(b'EVAL "while true do end" 0\r\n')
        assert verdict(error_from(wait_until, lambda: client.get("key"))) == "safe"


def test_a_redis_cluster_whose_node_dies_with_the_command():
    need("redis-server")
    options = f"--cluster-enabled yes --cluster-port {free_port()} --cluster-announce-ip 127.0.0.1"
    with Redis(*options.split()) as server, redis.Redis("127.0.0.1", server.port) as node:
        node.execute_command("CLUSTER ADDSLOTSRANGE", 0, 16383)
        wait_until(lambda: node.cluster("info")["cluster_state"] == "ok")
        with redis.RedisCluster("127.0.0.1", server.port, retry=Retry(NoBackoff(), 2)) as cluster:
            blocked = in_thread(error_from, cluster.blpop, "none")
            wait_until(lambda: node.info()["blocked_clients"])
            server.kill()
            assert not is_safe_to_repeat(blocked.result())


@pytest.mark.parametrize(
    ("fault", "expected"), [("refused", "transient"), ("certificate", "permanent")]
)
def test_pymongo_finding_no_server(url, fault, expected):
    address = sqlalchemy.make_url(url(fault))
    options = {"serverSelectionTimeoutMS": 1000, "tls": fault == "certificate"}
    with pymongo.MongoClient(address.host, address.port, **options) as client:
        assert verdict(error_from(client.admin.command, "ping")) == expected


@pytest.mark.parametrize(
    ("code", "labels", "expected"),
    [
        (112, ["TransientTransactionError"], "safe"),
        (91, [], "transient"),
        (8000, ["RetryableWriteError"], "transient"),
        (462, ["SystemOverloadedError", "RetryableError"], "transient, throttled"),
        (11000, [], "permanent"),
    ],
)
def test_what_a_mongodb_server_would_answer(code, labels, expected):
    error = pymongo.errors.OperationFailure("failed", code, {"errorLabels": labels})
    assert judged(error) == expected
