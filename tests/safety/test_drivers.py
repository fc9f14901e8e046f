"""Lost commits and open transactions, with each bare driver against its real server."""

import asyncio
from contextlib import asynccontextmanager, closing, suppress

import asyncpg
import psycopg
import psycopg2.pool
import pytest

from anyretry import AttemptTimeout, Policy, Timeout, attempt_number, retrying
from examples.servers import wait_until
from tests.safety.conftest import LEAKY
from tests.safety.databases import (
    DRIVERS,
    MYSQL,
    POSTGRES,
    close,
    done,
    execute,
    finish,
    losing_the_answer,
)
from tests.support.ways import Script, story

pytestmark = LEAKY  # pg8000, when it loses a connection.
POLICY = Policy(base_delay=0)
ORDER = "insert into orders values (1)"
TAKE_STOCK = "update stock set n = n - 1 where id = 1"
# These happen in compiled code, whose frames show nothing.
UNSEEN = ("psycopg2 method", "psycopg2 statement", "mysqlclient method", "asyncmy statement")
COMMITS = [
    (d, how) for d in DRIVERS for how in ("method", "statement") if f"{d} {how}" not in UNSEEN
]


@asynccontextmanager
async def connected(driver, login):
    db = await done(DRIVERS[driver](**login))
    try:
        yield db
    finally:
        await close(db)


async def stop_waiting_for_locks(driver, db):
    if driver in MYSQL:
        await execute(db, "set innodb_lock_wait_timeout = 0")


@pytest.mark.parametrize(("driver", "how"), COMMITS)
def test_a_lost_commit_is_not_repeated(server, driver, events, how):
    @retrying(POLICY)
    async def order(login):
        async with connected(driver, login) as db:
            await execute(db, ORDER)
            await (finish(db, "commit") if how == "method" else execute(db, " Commit"))

    with losing_the_answer(server.login, b"commit") as login, pytest.raises(Exception):  # noqa: B017
        asyncio.run(order(login))
    assert (story(events), server.orders()) == (["may_have_applied"], 1)


@pytest.mark.parametrize("driver", DRIVERS)
def test_a_connection_lost_earlier_is_replaced(server, driver, events):
    class Shop:
        db = None

        @retrying(POLICY)
        async def order(self, login):
            await close(self.db)
            self.db = await done(DRIVERS[driver](**login))
            await execute(self.db, ORDER)
            await execute(self.db, TAKE_STOCK)
            await finish(self.db, "commit")
            await close(self.db)

    with losing_the_answer(server.login, b"update") as login:
        asyncio.run(Shop().order(login))
    assert (story(events), server.orders()) == (["retry", "recovered"], 1)


def psycopg_block(login, savepoint=False):
    with POSTGRES["psycopg"](**login, autocommit=True) as db, db.transaction():
        db.execute(ORDER)
        if savepoint:
            with db.transaction():
                db.execute(TAKE_STOCK)


def psycopg_exit(login):
    with POSTGRES["psycopg"](**login) as db:
        db.execute(ORDER)


def psycopg_rolling_back(login):
    with closing(POSTGRES["psycopg"](**login)) as db:
        try:
            db.execute(ORDER)
            db.commit()
        except psycopg.Error as error:
            raise ConnectionError from error


def asyncpg_block(login, savepoint=False):
    async def order():
        async with connected("asyncpg", login) as db, db.transaction():
            await db.execute(ORDER)
            if savepoint:
                async with db.transaction():
                    await db.execute(TAKE_STOCK)

    asyncio.run(order())


@pytest.mark.parametrize(
    "order", [psycopg_block, psycopg_exit, psycopg_rolling_back, asyncpg_block]
)
def test_other_ways_to_commit(postgres, events, order):
    with losing_the_answer(postgres.login, b"commit") as login, suppress(Exception):
        POLICY.call(order, login)
    assert (story(events), postgres.orders()) == (["may_have_applied"], 1)


def test_a_lost_savepoint_is_no_commit(postgres):
    with losing_the_answer(postgres.login, b"release") as login:
        POLICY.call(psycopg_block, login, savepoint=True)
    assert postgres.orders() == 1


def test_idempotent_repeats_a_lost_commit(postgres):
    with losing_the_answer(postgres.login, b"commit") as login:
        POLICY.replace(idempotent=True).call(psycopg_block, login)
    assert postgres.orders() == 2


@pytest.mark.parametrize("driver", POSTGRES)
def test_a_serialization_failure_at_commit_is_an_answer(server, driver, events):
    @retrying(POLICY)
    async def order(db, rival):
        for statement in (
            "set transaction isolation level serializable",
            "select sum(n) from stock",
            TAKE_STOCK,
            ORDER,
        ):
            await execute(db, statement)
        if attempt_number() == 1:
            server.run("begin isolation level serializable", rival)
            server.run("update stock set n = (select sum(n) from stock) where id = 2", rival)
            rival.commit()
        committing.append(True)
        await finish(db, "commit")

    async def main():
        async with connected(driver, server.login) as db:
            with closing(server.connect()) as rival:
                await order(db, rival)

    committing = []
    asyncio.run(main())
    assert (story(events), len(committing), server.orders()) == (["retry", "recovered"], 2, 1)


@pytest.mark.parametrize("driver", ["psycopg async", "asyncpg"])
def test_a_commit_that_timeout_cancelled(server, driver, events):
    server.run("alter table orders add unique (n) deferrable initially deferred")

    async def main():
        async with connected(driver, server.login) as db:
            await execute(db, ORDER)
            await POLICY.replace(guards=[Timeout(0.1)]).acall(finish, db, "commit")

    with closing(server.connect()) as rival:
        server.run(f"begin; {ORDER}", rival)  # So the COMMIT must wait for this one's outcome.
        with pytest.raises(AttemptTimeout):
            asyncio.run(main())
    assert story(events) == ["timeout", "may_have_applied"]


@pytest.mark.parametrize("driver", DRIVERS)
def test_a_step_of_a_transaction_is_left_to_the_outer_retry(server, driver, events):
    @retrying(POLICY, name="inner")
    async def inner(db):
        await execute(db, ORDER)
        await execute(db, TAKE_STOCK)

    @retrying(POLICY, name="outer")
    async def outer(db):
        try:
            await inner(db)
            await finish(db, "commit")
        except Exception:
            await finish(db, "rollback")
            unlock()
            raise

    async def main():
        async with connected(driver, server.login) as db:
            await stop_waiting_for_locks(driver, db)
            await outer(db)

    with server.locking_stock() as unlock:
        asyncio.run(main())
    assert [(event.name, event.reason or event.kind) for event in events] == [
        ("inner", "open_transaction"),
        ("outer", "retry"),
        ("outer", "recovered"),
    ]
    assert server.orders() == 1


@pytest.mark.parametrize("driver", DRIVERS)
def test_before_retry_may_roll_back(server, driver):
    async def order(db):
        await execute(db, ORDER)
        await execute(db, TAKE_STOCK)
        await finish(db, "commit")

    async def main():
        async def roll_back(event):
            unlock()
            await finish(db, "rollback")

        async with connected(driver, server.login) as db:
            await stop_waiting_for_locks(driver, db)
            await POLICY.replace(before_retry=roll_back).acall(order, db)

    with server.locking_stock() as unlock:
        asyncio.run(main())
    assert server.orders() == 1


@pytest.mark.parametrize("driver", [name for name in DRIVERS if "async" not in name])
def test_a_cursor_leads_to_its_connection(server, driver, events):
    async def order(cursor):
        await done(cursor.execute(ORDER))
        await done(cursor.execute(TAKE_STOCK))

    async def main():
        async with connected(driver, server.login) as db:
            await stop_waiting_for_locks(driver, db)
            await POLICY.acall(order, await done(db.cursor()))

    with server.locking_stock(), suppress(Exception):
        asyncio.run(main())
    assert story(events) == ["open_transaction"]


@pytest.mark.parametrize("driver", DRIVERS)
def test_a_deadlock_is_neither_hidden_nor_loses_the_earlier_statements(server, driver, events):
    # MySQL picks the smaller transaction as its victim, and PostgreSQL the one that looks first.
    if driver in MYSQL:
        survive = "insert into orders select seq from seq_1_to_50"
        waits = "select variable_value > 0 from information_schema.global_status"
        waits += " where variable_name = 'INNODB_ROW_LOCK_CURRENT_WAITS'"
    else:
        survive = "set deadlock_timeout = '1h'"
        waits = "select count(*) from pg_locks where not granted"

    async def main(rival):
        async with connected(driver, server.login) as db:
            await execute(db, "update stock set n = 1 where id = 2")
            server.run("begin", rival)
            server.run(survive, rival)
            server.run(TAKE_STOCK, rival)
            blocked = asyncio.get_running_loop().run_in_executor(
                None, server.run, "update stock set n = 2 where id = 2", rival
            )
            wait_until(lambda: server.run(waits)[0][0])
            with pytest.raises(Exception, match=r"(?i)deadlock"):
                await POLICY.acall(execute, db, TAKE_STOCK)
            await blocked

    with closing(server.connect()) as rival:
        asyncio.run(main(rival))
    assert story(events) == ["open_transaction"]


def test_a_connection_from_asyncpgs_pool(postgres, events):
    async def main():
        async with (
            asyncpg.create_pool(**postgres.login, min_size=1, max_size=2) as pool,
            pool.acquire() as db,
            db.transaction(),
        ):
            # That transaction is no obstacle to a call which takes another connection.
            work = Script(asyncpg.DeadlockDetectedError, "ok")
            assert POLICY.call(work, pool) == "ok"
            await POLICY.acall(db.execute, TAKE_STOCK)

    with postgres.locking_stock(), pytest.raises(asyncpg.DeadlockDetectedError):
        asyncio.run(main())
    assert story(events) == ["retry", "recovered", "open_transaction"]


def test_other_callers_connections_in_a_pool_are_no_obstacle(postgres):
    class Shop:
        pool = psycopg2.pool.ThreadedConnectionPool(0, 2, **postgres.login)

        def __init__(self):
            self.lent = [self.pool.getconn()]

        @retrying(POLICY, on_event=lambda event: unlock())
        def order(self):
            db = self.pool.getconn()
            try:
                with db, db.cursor() as cursor:
                    cursor.execute(f"{ORDER}; {TAKE_STOCK}")
            finally:
                self.pool.putconn(db)

    shop = Shop()
    shop.lent[0].cursor().execute("select 1")
    with postgres.locking_stock() as unlock:
        shop.order()
    shop.pool.closeall()
    assert postgres.orders() == 1


def test_only_the_driver_that_failed_counts(postgres):
    with closing(POSTGRES["psycopg"](**postgres.login)) as db:
        db.execute(ORDER)
        for error in ConnectionError, asyncpg.DeadlockDetectedError:
            assert POLICY.call(Script(error, "ok"), db) == "ok"
