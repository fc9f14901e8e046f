"""Lost commits and open transactions, under SQLAlchemy and Django."""

import asyncio
from contextlib import closing, contextmanager, suppress

import django
import pytest
import sqlalchemy
from django.db import connections, transaction
from sqlalchemy import text
from sqlalchemy.ext.asyncio import AsyncSession, async_scoped_session, create_async_engine
from sqlalchemy.orm import Session, scoped_session, sessionmaker

from anyretry import Policy, attempt_number, retrying
from examples.servers import free_port
from tests.safety.conftest import LEAKY
from tests.safety.databases import POSTGRES, done, losing_the_answer
from tests.support.ways import Script, story

POLICY = Policy(base_delay=0)
ORDER = "insert into orders values (1)"
TAKE_STOCK = "update stock set n = n - 1 where id = 1"
DIALECTS = {
    "psycopg": "postgresql+psycopg",
    "psycopg2": "postgresql+psycopg2",
    "pg8000": "postgresql+pg8000",
    "asyncpg": "postgresql+asyncpg",
    "pymysql": "mysql+pymysql",
    "mysqlclient": "mysql+mysqldb",
    "aiomysql": "mysql+aiomysql",
}
pytestmark = [*LEAKY, pytest.mark.usefixtures("django_settings")]
ASYNC = ("asyncpg", "aiomysql")
NESTED = [("inner", "open_transaction"), ("outer", "retry"), ("outer", "recovered")]


def who_did_what(events):
    return [(event.name, event.reason or event.kind) for event in events]


def impatience(driver):
    return "select 1" if driver in POSTGRES else "set innodb_lock_wait_timeout = 0"


def engine_for(driver, login):
    url = "{}://{user}:{password}@{host}:{port}/{database}".format(DIALECTS[driver], **login)
    create = create_async_engine if driver in ASYNC else sqlalchemy.create_engine
    return create(url, poolclass=sqlalchemy.NullPool)


async def open_handle(engine, kind):
    is_async = not isinstance(engine, sqlalchemy.Engine)
    if kind == "connection":
        return await done(engine.connect())
    if kind == "session":
        return (AsyncSession if is_async else Session)(engine)
    if is_async:
        return async_scoped_session(lambda: AsyncSession(engine), asyncio.current_task)
    return scoped_session(sessionmaker(engine))


@pytest.mark.parametrize(
    ("lost", "decided"), [(b"commit", "may_have_applied"), (b"update", "retry")]
)
@pytest.mark.parametrize("driver", DIALECTS)
def test_sqlalchemy_loses_a_connection(server, driver, events, lost, decided):
    @retrying(POLICY)
    async def order(engine):
        session = await open_handle(engine, "session")
        try:
            await done(session.execute(text(ORDER)))
            await done(session.execute(text(TAKE_STOCK)))
            await done(session.commit())
        finally:
            await done(session.close())

    with losing_the_answer(server.login, lost) as login, suppress(Exception):
        asyncio.run(order(engine_for(driver, login)))
    assert (story(events)[0], server.orders()) == (decided, 1)


@pytest.mark.parametrize("kind", ["session", "connection", "scoped session"])
@pytest.mark.parametrize("driver", DIALECTS)
def test_sqlalchemy_leaves_a_step_to_the_outer_retry(server, driver, events, kind):
    @retrying(POLICY, name="inner")
    async def inner(db):
        for statement in impatience(driver), ORDER, TAKE_STOCK:
            await done(db.execute(text(statement)))

    @retrying(POLICY, name="outer")
    async def outer(db):
        try:
            await inner(db)
            await done(db.commit())
        except Exception:
            await done(db.rollback())
            unlock()
            raise

    async def main():
        db = await open_handle(engine_for(driver, server.login), kind)
        try:
            await outer(db)
        finally:
            await done(db.close())

    with server.locking_stock() as unlock:
        asyncio.run(main())
    assert (who_did_what(events), server.orders()) == (NESTED, 1)


@pytest.mark.parametrize("handle", [Session, sqlalchemy.Engine.connect])
def test_sqlalchemy_must_roll_back_even_a_lost_connection(postgres, events, handle):
    with (
        losing_the_answer(postgres.login, b"update") as login,
        handle(engine_for("psycopg", login)) as db,
        pytest.raises(sqlalchemy.exc.OperationalError),
    ):
        POLICY.call(db.execute, text(TAKE_STOCK))
    assert story(events) == ["open_transaction"]


def test_a_session_that_never_connected_is_retried(postgres, events):
    engine = engine_for("psycopg", postgres.login | {"port": free_port()})
    with Session(engine) as session, pytest.raises(sqlalchemy.exc.OperationalError):
        POLICY.call(session.execute, text(ORDER))
    assert story(events) == ["retry", "retry", "exhausted"]


@contextmanager
def django_on(driver, login):
    """Give Django's default connection, to this database."""
    engine = "django.db.backends." + ("postgresql" if driver in POSTGRES else "mysql")
    database = {name.upper(): value for name, value in login.items()}
    database |= {"ENGINE": engine, "NAME": login["database"]}
    handler = django.db.utils.ConnectionHandler({"default": database})
    connections["default"] = handler["default"]
    try:
        with closing(connections["default"]) as connection:
            yield connection
    finally:
        del connections["default"]


def in_django(*statements):
    with django.db.connection.cursor() as cursor:
        for statement in statements:
            cursor.execute(statement)


@pytest.mark.parametrize(
    ("lost", "decided"), [(b"commit", "may_have_applied"), (b"update", "retry")]
)
@pytest.mark.parametrize("driver", ["psycopg", "mysqlclient"])
def test_django_loses_a_connection(server, driver, events, lost, decided):
    order = retrying(POLICY)(transaction.atomic(in_django))
    with (
        losing_the_answer(server.login, lost) as login,
        django_on(driver, login),
        suppress(django.db.Error),
    ):
        order(ORDER, TAKE_STOCK)
    assert (story(events)[0], server.orders()) == (decided, 1)


@pytest.mark.parametrize("form", ["function", "block"])
@pytest.mark.parametrize("driver", ["psycopg", "mysqlclient"])
def test_django_leaves_a_step_to_the_outer_retry(server, driver, events, form):
    inner, statements = POLICY.replace(name="inner"), (impatience(driver), ORDER, TAKE_STOCK)

    @retrying(POLICY, name="outer", on_event=lambda event: unlock())
    @transaction.atomic
    def outer():
        if form == "function":
            return inner.call(in_django, *statements)
        for attempt in inner:
            with attempt:
                in_django(*statements)

    with server.locking_stock() as unlock, django_on(driver, server.login):
        outer()
    assert (who_did_what(events), server.orders()) == (NESTED, 1)


@pytest.mark.parametrize("toolkit", ["psycopg", "psycopg2", "asyncpg", "django"])
def test_a_serialization_failure_at_commit_is_an_answer(postgres, events, toolkit):
    postgres.run("""
        create or replace function conflict() returns trigger language plpgsql as $$
            begin raise serialization_failure; end $$;
        create constraint trigger conflict after insert on orders initially deferred
            for each row when (new.n = 1) execute function conflict()
    """)

    async def in_sqlalchemy(statement):
        session = await open_handle(engine_for(toolkit, postgres.login), "session")
        await done(session.execute(text(statement)))
        try:
            await done(session.commit())
        finally:
            await done(session.close())

    @retrying(POLICY)
    def order():
        statement = f"insert into orders values ({attempt_number()})"
        if toolkit != "django":
            return asyncio.run(in_sqlalchemy(statement))
        with django_on("psycopg", postgres.login), transaction.atomic():
            in_django(statement)

    order()
    assert (story(events), postgres.orders()) == (["retry", "recovered"], 1)


def test_inside_atomic_other_errors_are_retried(postgres):
    work = Script(ConnectionError, "ok")
    signal = django.dispatch.Signal()
    signal.connect(work)
    with django_on("psycopg", postgres.login), transaction.atomic():
        POLICY.call(signal.send, None)
    assert work.calls == 2


def test_the_transaction_around_a_django_test_case_does_not_count(postgres):
    @retrying(POLICY)
    @transaction.atomic
    def order():
        in_django(ORDER)
        if attempt_number() == 1:
            in_django("do $$ begin raise deadlock_detected; end $$")
        return attempt_number()

    from django.test import TestCase

    with django_on("psycopg", postgres.login):
        atomics = TestCase._enter_atomics()
        try:
            assert order() == 2
        finally:
            TestCase._rollback_atomics(atomics)


def test_a_hook_that_fails_after_the_commit_does_not_repeat_it(postgres, events):
    @retrying(POLICY)
    @transaction.atomic
    def order():
        in_django(ORDER)
        transaction.on_commit(Script(ConnectionRefusedError))

    with django_on("psycopg", postgres.login), pytest.raises(ConnectionRefusedError):
        order()
    assert (story(events), postgres.orders()) == (["may_have_applied"], 1)
