"""Whole transactions, retried through deadlocks, serialization failures and killed backends."""

import collections
import random
import threading
import uuid
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import psycopg
from servers import postgres

from anyretry import Policy, add_listener, retrying

# -- recipe
# A connection lost during COMMIT leaves the outcome unknown, which would end the retrying. Here
# each transfer has a key, so a repeat does no harm.
TRANSACTIONS = Policy(attempts=None, max_time=60, base_delay=0.01, max_delay=0.2, idempotent=True)


class Ledger:
    def __init__(self, url):
        self.url, self.db = url, None

    @retrying(TRANSACTIONS)
    def transfer(self, key, source, target, amount):
        if self.db is None or self.db.closed:
            self.db = psycopg.connect(self.url, autocommit=True, application_name="ledger")
            self.db.isolation_level = psycopg.IsolationLevel.SERIALIZABLE
        with self.db.transaction():
            note = "insert into transfers values (%s, %s, %s, %s) on conflict do nothing"
            if self.db.execute(note, [key, source, target, amount]).rowcount:
                move = "update accounts set balance = balance + %s where id = %s"
                self.db.execute(move, [-amount, source])
                self.db.execute(move, [amount, target])


# -- end

WORKERS, TRANSFERS, ACCOUNTS = 6, 40, 3
FAULTS = {"DeadlockDetected", "SerializationFailure", "AdminShutdown"}


def work(url, seed):
    rng, ledger = random.Random(seed), Ledger(url)
    for _ in range(TRANSFERS):
        ledger.transfer(uuid.uuid4(), *rng.sample(range(ACCOUNTS), 2), rng.randint(1, 50))
    ledger.db.close()


def kill_backends(db, done):
    victim = "select pid from pg_stat_activity where application_name = 'ledger' limit 1"
    while not done.wait(0.05):
        db.execute(f"select pg_terminate_backend(({victim}))")


def main():
    retries = []
    add_listener(lambda event: event.kind == "retry" and retries.append(type(event.error).__name__))
    with postgres() as url, closing(psycopg.connect(url, autocommit=True)) as db:
        db.execute("create table transfers (key uuid primary key, source int, target int, n int)")
        db.execute("create table accounts (id int primary key, balance int)")
        db.execute("insert into accounts select generate_series(0, %s - 1), 1000", [ACCOUNTS])

        done, rounds = threading.Event(), 0
        with ThreadPoolExecutor(WORKERS + 1) as pool:
            pool.submit(kill_backends, db, done)
            try:
                while not set(retries) >= FAULTS and rounds < 100:  # Until each has happened.
                    list(pool.map(work, [url] * WORKERS, range(WORKERS)))
                    rounds += 1
            finally:
                done.set()

        transfers = db.execute("select source, target, n from transfers").fetchall()
        balances = dict(db.execute("table accounts").fetchall())

    expected = dict.fromkeys(range(ACCOUNTS), 1000)
    for source, target, amount in transfers:
        expected[source] -= amount
        expected[target] += amount
    print(f"{len(transfers)} transfers, after retrying {dict(collections.Counter(retries))}")
    print(f"The balances add up to {sum(balances.values())}")
    assert len(transfers) == rounds * WORKERS * TRANSFERS
    assert balances == expected
    assert set(retries) >= FAULTS


if __name__ == "__main__":
    main()
