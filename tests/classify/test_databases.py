import asyncio
import socket
import sqlite3
import struct
from contextlib import ExitStack, closing

import asyncpg
import pg8000.native
import psycopg
import psycopg2
import psycopg_pool
import pymongo
import pymysql
import pytest
import redis
import sqlalchemy
from redis.backoff import NoBackoff
from redis.retry import Retry

from examples.servers import free_port, wait_until
from tests.support.faults import error_from, verdict
from tests.support.processes import in_thread


@pytest.fixture(params=["psycopg", "psycopg2", "asyncpg", "sqlalchemy", "pg8000"])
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
    assert verdict(error_from(run, "select 1")) == "permanent"
    run("rollback")


@pytest.mark.parametrize("connect", ["psycopg", "psycopg2", "asyncpg", "sqlalchemy"], indirect=True)
def test_a_killed_backend(connect):
    kill = "select pg_terminate_backend(pg_backend_pid()), pg_sleep(9)"
    assert verdict(error_from(connect(), kill)) == "transient"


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


def test_redis(redis_server):
    def command(*words, port=redis_server.port, retries=0, **options):
        with redis.Redis("127.0.0.1", port, retry=Retry(NoBackoff(), retries), **options) as client:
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


@pytest.mark.parametrize(
    ("code", "expected"), [(1040, "safe"), (1045, "permanent"), (None, "transient")]
)
def test_pymysql_against_a_server_that_turns_it_away(code, expected):
    def greet():
        with listener.accept()[0] as connection:
            if code:
                packet = struct.pack("<BH", 255, code) + b"#08004no"
                connection.sendall(struct.pack("<I", len(packet)) + packet)

    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]
        in_thread(greet)
        assert verdict(error_from(pymysql.connect, host="127.0.0.1", port=port)) == expected
    assert verdict(error_from(pymysql.connect, host="127.0.0.1", port=port)) == "safe"


@pytest.mark.parametrize(
    ("fault", "expected"), [("refused", "transient"), ("certificate", "permanent")]
)
def test_pymongo_finding_no_server(url, fault, expected):
    address = sqlalchemy.make_url(url(fault))
    options = {"serverSelectionTimeoutMS": 1000, "tls": fault == "certificate"}
    with pymongo.MongoClient(address.host, address.port, **options) as client:
        assert verdict(error_from(client.admin.command, "ping")) == expected
