"""Each database driver behind one face, and a proxy that loses the answer to a statement."""

import inspect
import select
import socket
import socketserver
import threading
from contextlib import closing, contextmanager, suppress

import aiomysql
import asyncmy
import asyncpg
import mariadb
import mysql.connector
import MySQLdb
import pg8000.dbapi
import psycopg
import psycopg2
import pymysql


def _renamed(connect):
    return lambda database, **login: connect(dbname=database, **login)


POSTGRES = {
    "psycopg": _renamed(psycopg.connect),
    "psycopg async": _renamed(psycopg.AsyncConnection.connect),
    "psycopg2": psycopg2.connect,
    "pg8000": pg8000.dbapi.connect,
    "asyncpg": asyncpg.connect,
}
MYSQL = {
    "pymysql": pymysql.connect,
    "mysqlclient": MySQLdb.connect,
    "mariadb": mariadb.connect,
    "mysql-connector": mysql.connector.connect,
    "mysql-connector pure": lambda **login: mysql.connector.connect(use_pure=True, **login),
    "aiomysql": lambda database, **login: aiomysql.connect(db=database, **login),
    "asyncmy": asyncmy.connect,
}
DRIVERS = POSTGRES | MYSQL

# PostgreSQL's lock timeout is not transient, so this has it answer as it would in a deadlock.
DEADLOCK_RATHER_THAN_WAIT = """
create or replace function refuse() returns trigger language plpgsql as $$ begin
    if not pg_try_advisory_xact_lock(1) then raise deadlock_detected; end if;
    return null;
end $$;
create trigger refuse before update on stock execute function refuse();
"""


async def done(value):
    """Await what an async driver gives, so that one scenario serves sync drivers too."""
    return await value if inspect.isawaitable(value) else value


async def execute(db, statement):
    if isinstance(db, asyncpg.Connection):
        if not db.is_in_transaction():  # As the others do by themselves.
            await db.execute("begin")
        return await db.execute(statement)
    cursor = db.cursor()
    cursor = await done(cursor) if isinstance(db, aiomysql.Connection) else cursor
    try:
        await done(cursor.execute(statement))
    finally:
        with suppress(Exception):
            await done(cursor.close())


async def finish(db, how):
    await done(db.execute(how) if isinstance(db, asyncpg.Connection) else getattr(db, how)())


async def close(db):
    with suppress(Exception):
        await done(db.close())


class Server:
    """A database with one empty table of orders, and two rows of stock to fight over."""

    def __init__(self, login, connect):
        self.login, self._connect = login, connect
        self.admin = self.connect()
        for statement in (
            "drop table if exists orders, stock",
            "create table orders (n int)",
            "create table stock (id int primary key, n int)",
            "insert into stock values (1, 0), (2, 0)",
        ):
            self.run(statement)

    def connect(self):
        return self._connect(**self.login, autocommit=True)

    def run(self, statement, on=None):
        with (on or self.admin).cursor() as cursor:
            cursor.execute(statement)
            return cursor.description and cursor.fetchall()

    def orders(self):
        return self.run("select count(*) from orders")[0][0]

    @contextmanager
    def locking_stock(self):
        """Hold a lock, and give the function that lets go of it."""
        with closing(self.connect()) as rival:
            if isinstance(rival, psycopg.Connection):
                self.run(DEADLOCK_RATHER_THAN_WAIT)
            self.run("begin", rival)
            self.run("update stock set n = n + 1 where id = 1", rival)
            yield rival.rollback


@contextmanager
def losing_the_answer(login, statement):
    """Give a login whose first connection to send `statement` is cut once the server answers."""
    lost = threading.Event()

    class Relay(socketserver.BaseRequestHandler):
        def handle(self):
            client, doomed = self.request, False
            with (
                socket.create_connection(("127.0.0.1", login["port"])) as server,
                suppress(OSError),
            ):
                for end in client, server:
                    end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                while data := (end := select.select([client, server], [], [])[0][0]).recv(65536):
                    if end is client:
                        doomed = doomed or (not lost.is_set() and _has(data, statement))
                    # pg8000 has a statement parsed before it runs it, so await the real answer.
                    elif doomed and data[:1] not in (b"1", b"t", b"n", b"Z"):
                        return lost.set()
                    (server if end is client else client).sendall(data)

    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), Relay) as proxy:
        proxy.daemon_threads = True
        threading.Thread(target=proxy.serve_forever, args=(0.005,), daemon=True).start()
        try:
            yield login | {"port": proxy.server_address[1]}
        finally:
            proxy.shutdown()
    assert lost.is_set()


def _has(data, statement):
    """Find a statement, but not as part of `autocommit` or `read committed`."""
    return statement in data.lower().replace(b"autocommit", b"").replace(b"committed", b"")
