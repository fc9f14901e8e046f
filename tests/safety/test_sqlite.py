"""SQLite's BUSY at COMMIT leaves the INSERT pending, so a second attempt would write two rows."""

import asyncio
import contextvars
import functools
import logging
import sqlite3
import sys
import threading
import types
from contextlib import closing, suppress

import aiosqlite
import pytest
import sqlalchemy.orm

from anyretry import Bulkhead, Policy, add_listener, retrying
from tests.support.ways import story

POLICY = Policy(base_delay=0)
DB = db = None


@pytest.fixture
def path(tmp_path, events):
    """A file that a reader holds until the first event. It must end up with one row at most."""
    path = tmp_path / "shop.db"
    with closing(sqlite3.connect(path, check_same_thread=False)) as reader:
        reader.executescript("pragma synchronous = off; create table orders (n)")
        reader.execute("begin")
        reader.execute("select * from orders").fetchall()
        remove = add_listener(lambda event: reader.rollback())
        yield path
        remove()
        [(rows,)] = reader.execute("select count(*) from orders")
        assert rows == (story(events)[-1] == "recovered")


@pytest.fixture
def connection(path, monkeypatch):
    with closing(sqlite3.connect(path, timeout=0)) as connection:
        monkeypatch.setitem(globals(), "DB", connection)
        yield connection


def add(db):
    db.execute("insert into orders values (1)")
    db.commit()


def add_or_roll_back(db):
    with db:
        db.execute("insert into orders values (1)")


def get_db():
    return DB


class Slotted:
    __slots__ = ("db",)

    def __init__(self, db):
        self.db = db


def method_of(work, find, base=object, **attributes):
    cls = type("Shop", (base,), {"add": retrying(POLICY)(lambda self: work(find(self)))})
    shop = cls.__new__(cls)
    for name, value in attributes.items():
        setattr(shop, name, value)
    return shop.add()


def on_a_thread_local(work, connection):
    (local := threading.local()).db = connection
    POLICY.call(lambda: work(local.db))


def in_a_context(work, connection):
    (current := contextvars.ContextVar("db")).set(connection)
    POLICY.call(lambda: work(current.get()))


def in_a_module(work, connection):
    (module := types.ModuleType("storage")).db = connection
    POLICY.call(lambda: work(module.db))


def on_the_class(work, connection):
    class Shop:
        db = connection

        @retrying(POLICY)
        def add(self):
            work(self.db)

    Shop().add()


def on_a_callable_object(work, connection):
    class Adder(Slotted):
        def __call__(self):
            work(self.db)

    POLICY.call(Adder(connection))


PLACES = {
    "argument": lambda work, c: POLICY.call(work, c),
    "keyword": lambda work, c: POLICY.call(work, db=c),
    "partial": lambda work, c: POLICY.call(functools.partial(work, c)),
    "default": lambda work, c: POLICY.call(lambda db=c: work(db)),
    "closure": lambda work, c: POLICY.call(lambda: work(c)),
    "closure under a guard": lambda work, c: POLICY.call(Bulkhead(1)(lambda: work(c))),
    "global": lambda work, c: POLICY.call(lambda: work(DB)),
    "global of a helper": lambda work, c: POLICY.call(lambda: work(get_db())),
    "cursor": lambda work, c: POLICY.call(lambda cursor: work(cursor.connection), c.cursor()),
    "proxy": lambda work, c: POLICY.call(work, POLICY.proxy(c, "executemany")),
    "dict": lambda work, c: POLICY.call(lambda context: work(context["db"]), {"db": c}),
    "argument's attribute": lambda work, c: POLICY.call(lambda s: work(s.db), Slotted(c)),
    "self": lambda work, c: method_of(work, lambda self: self.db, db=c),
    "slot": lambda work, c: method_of(work, lambda self: self.db, Slotted, db=c),
    "self's part": lambda work, c: method_of(work, lambda self: self.repo.db, repo=Slotted(c)),
    "thread local": on_a_thread_local,
    "context variable": in_a_context,
    "module": in_a_module,
    "class": on_the_class,
    "callable object": on_a_callable_object,
}


@pytest.mark.parametrize("place", PLACES)
def test_an_open_transaction_is_found(connection, events, place):
    with pytest.raises(sqlite3.OperationalError, match="locked"):
        PLACES[place](add, connection)
    assert story(events) == ["open_transaction"]


@pytest.mark.parametrize("place", PLACES)
def test_a_function_that_rolls_back_is_retried(connection, events, place):
    PLACES[place](add_or_roll_back, connection)
    assert story(events) == ["retry", "recovered"]


@pytest.mark.parametrize("settings", [{}, {"retry_on": sqlite3.Error, "idempotent": True}])
def test_every_call_form_stops_and_names_the_way_out(call_way, connection, caplog, settings):
    with pytest.raises(sqlite3.OperationalError):
        call_way.call(POLICY.replace(**settings), add, connection)
    [record] = caplog.records
    assert record.levelno == logging.WARNING
    assert "before_retry" in record.message


def test_a_function_with_its_own_connection_is_retried(path, events, monkeypatch):
    class Shop:
        @property
        def lazy(self):
            pytest.fail("a property was run")

        def __getattr__(self, name):
            pytest.fail(f"{name} was looked up")

        @retrying(POLICY)
        def add(self, extras):
            self.db = sqlite3.connect(path, timeout=0)
            with closing(self.db):
                add(self.db)

    with closing(sqlite3.connect(":memory:")) as other:
        other.execute("begin")
        monkeypatch.setattr(sys.modules[__name__], "db", other)  # Which `self.db` does not name.
        tangle = [list(range(100_000)), Slotted(other)]
        tangle.append(tangle)
        Shop().add(tangle)
    assert story(events) == ["retry", "recovered"]


@pytest.mark.parametrize(
    "commit",
    [
        lambda db: POLICY.call(db.commit),
        lambda db: POLICY.call(sqlite3.Connection.commit, db),
        lambda db: POLICY.call(db.cursor().execute, "commit"),
        lambda db: POLICY.proxy(db, "commit").commit(),
    ],
)
def test_one_call_is_retried_by_itself(connection, events, commit):
    connection.execute("insert into orders values (1)")
    commit(connection)
    assert story(events) == ["retry", "recovered"]


@pytest.mark.parametrize(("alone", "decided"), [(False, "open_transaction"), (True, "retry")])
def test_aiosqlite(path, events, alone, decided):
    async def add(db):
        await db.execute("insert into orders values (1)")
        await (POLICY.acall(db.commit) if alone else db.commit())

    async def main():
        async with aiosqlite.connect(path, timeout=0) as db:
            await POLICY.acall(add, db)

    with suppress(sqlite3.OperationalError):
        asyncio.run(main())
    assert story(events)[0] == decided


def test_busy_at_sqlalchemys_commit_is_an_answer(path, events):
    engine = sqlalchemy.create_engine(f"sqlite:///{path}?timeout=0", poolclass=sqlalchemy.NullPool)

    @retrying(POLICY)
    def add(session):
        with session.begin():
            session.execute(sqlalchemy.text("insert into orders values (1)"))

    with sqlalchemy.orm.Session(engine) as session:
        add(session)
    assert story(events) == ["retry", "recovered"]
