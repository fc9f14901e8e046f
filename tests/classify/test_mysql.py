"""Each MySQL driver, against MariaDB."""

import asyncio
from contextlib import ExitStack, closing

import aiomysql
import asyncmy
import mysql.connector
import MySQLdb
import pymysql
import pytest
import sqlalchemy

from examples.servers import free_port
from tests.support.faults import error_from, verdict
from tests.support.processes import in_thread

SYNC = {"pymysql": pymysql, "mysqlclient": MySQLdb, "connector": mysql.connector}
ASYNC = {"aiomysql": aiomysql, "asyncmy": asyncmy}


@pytest.fixture(params=[*SYNC, *ASYNC, "sqlalchemy"])
def connect(request, mariadb):
    """Give a function that connects, with changes to the login, and gives one that runs SQL."""

    def connect(**changes):
        login = mariadb | changes
        if request.param in SYNC:
            connection = SYNC[request.param].connect(**login)
            stack.callback(connection.close)
            return connection.cursor().execute
        if request.param in ASYNC:
            login["db"] = login.pop("database")
            connection = runner.run(connect_async(login))
            stack.callback(connection.close)
            return lambda sql: runner.run(connection.query(sql))
        url = sqlalchemy.URL.create("mysql+mysqldb", login.pop("user"), **login)
        engine = sqlalchemy.create_engine(url, poolclass=sqlalchemy.NullPool)
        return stack.enter_context(engine.connect()).exec_driver_sql

    async def connect_async(login):
        return await ASYNC[request.param].connect(**login)

    with asyncio.Runner() as runner, ExitStack() as stack:
        yield connect


@pytest.fixture
def admin(mariadb):
    with closing(pymysql.connect(**mariadb, autocommit=True)) as connection:
        yield connection.cursor().execute


def test_connecting(connect, admin):
    assert verdict(error_from(connect, port=free_port())) == "safe"
    assert verdict(error_from(connect, password="wrong")) == "permanent"

    admin("create or replace user few@'127.0.0.1' identified by 'example'")
    admin("grant select on example.* to few@'127.0.0.1' with max_user_connections -1")
    assert verdict(error_from(connect, user="few")) == "safe"


def test_statements(connect):
    run = connect()
    assert verdict(error_from(run, "select `Deadlock found`")) == "permanent"
    assert verdict(error_from(run, "kill connection_id()")) == "transient"


def test_locks(connect, admin):
    admin("create or replace table locks (id int primary key, n int)")
    admin("insert into locks values (1, 0), (2, 0)")
    run = connect()
    run("update locks set n = 1 where id = 1")
    admin("begin")
    admin("update locks set n = 1 where id = 2")
    admin("insert into locks select seq, 0 from seq_3_to_50")  # The lighter one is the victim.

    run("set innodb_lock_wait_timeout = 0")
    assert verdict(error_from(run, "update locks set n = 2 where id = 2")) == "transient"

    run("set innodb_lock_wait_timeout = 60")
    other = in_thread(admin, "update locks set n = 2 where id = 1")
    assert verdict(error_from(run, "update locks set n = 2 where id = 2")) == "safe"
    other.result()


def test_the_number_counts_for_more_than_the_sqlstate():
    too_large = mysql.connector.errors.get_mysql_exception(1153, "Packet too large", "08S01")
    assert verdict(too_large) == "permanent"
