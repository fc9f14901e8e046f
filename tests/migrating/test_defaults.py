"""The table of defaults. A probe watches a library, and words what it saw as the table should."""

import logging
import re
import sqlite3
from contextlib import closing
from unittest import mock

import backoff
import httpx
import pytest
import stamina
import stamina.instrumentation
import structlog
import tenacity

from anyretry import retrying
from tests.migrating.guide import DEFAULTS, OURS, Cell, table_lines
from tests.migrating.traces import ATTEMPT_TAKES, MANY, failing, one_clock, outcome_of, trace
from tests.support.ways import HTTPError, Script

# Each builds a decorator. What a probe does not ask for stays at the library's default.


def with_anyretry(on=None, attempts=..., seconds=..., **changed):
    settings = {"retry_on": on or ..., "attempts": attempts, "max_time": seconds}
    return retrying(**given(settings) | changed)


def with_tenacity(on=None, attempts=..., seconds=...):
    stop = ... if attempts in (None, ...) else tenacity.stop_after_attempt(attempts)
    stop = stop if seconds in (None, ...) else tenacity.stop_before_delay(seconds)
    return tenacity.retry(**given({"stop": stop}))


def with_backoff(on=Exception, attempts=..., seconds=...):
    settings = {"exception": on or ..., "max_tries": attempts, "max_time": seconds}
    return backoff.on_exception(backoff.expo, **given(settings))


def with_stamina(on=Exception, attempts=..., seconds=...):
    return stamina.retry(**given({"on": on or ..., "attempts": attempts, "timeout": seconds}))


def given(settings):
    return {name: value for name, value in settings.items() if value is not ...}


def errors(build):
    if outcome_of(build, on=None) == "TypeError":
        return "Those you list"
    retried = [trace(build(), [error, "ok"]).attempts > 1 for error in (ConnectionError, KeyError)]
    return {(True, True): "All", (True, False): "Transient ones"}[tuple(retried)]


def attempts(build):
    made = trace(build(seconds=None), failing(ConnectionError)).attempts
    return "No limit" if made > MANY else str(made)


def time_limit(build):
    def goes_on_after(seconds):
        with one_clock(0) as clock:
            work = Script(lambda: clock.advance(seconds) or Script(ConnectionError)(), "ok")
            return outcome_of(build()(lambda: work())) == "ok"

    if goes_on_after(1e6):
        return "None"
    return f"{next(n for n in range(1, 99) if not goes_on_after(n + ATTEMPT_TAKES))} s"


def first_sleeps(build):
    return [trace(build(), [ConnectionError, "ok"], draw=draw).sleeps[0] for draw in (0, 1)]


def first_delay(build):
    shortest, longest = first_sleeps(build)
    return f"{shortest or longest:g} s"


def longest_delay(build):
    longest = max(trace(build(attempts=None, seconds=None), failing(ConnectionError)).sleeps)
    return "No cap" if longest > 1e6 else f"{longest:g} s"


def jitter(build):
    shortest, longest = first_sleeps(build)
    if shortest == longest:
        return "None"
    return f"Adds up to {longest - shortest:g} s" if shortest else "From 0 to the delay"


def retry_after(build):
    def obeys(hint):
        return sum(trace(build(), [HTTPError(503, retry_after=str(hint)), "ok"]).sleeps) >= hint

    if not obeys(10):
        return "Ignored"
    return f"Obeyed, up to {next(n for n in range(10, 99) if not obeys(n + 1))} s"


def running_out(build):
    outcome = trace(build(attempts=2), failing(ConnectionError)).outcome
    return "Raises your error" if outcome == "ConnectionError" else f"Raises `{outcome}`"


def loudest_log(decorate, outcomes):
    stamina.instrumentation.set_on_retry_hooks([stamina.instrumentation.StructlogOnRetryHook])
    with (
        mock.patch.object(logging.Logger, "handle") as handle,
        structlog.testing.capture_logs() as lines,
    ):
        trace(decorate, outcomes)
    levels = [call.args[0].levelname for call in handle.call_args_list]
    levels += [line["log_level"].upper() for line in lines]
    return max(levels, key=logging.getLevelNamesMapping().get, default="Never")


def verdict(decorate, first, *args):
    return "Retried" if trace(decorate, [first, "ok"], *args).attempts > 1 else "Not retried"


def answered(method, status):
    request = httpx.Request(method, "http://127.0.0.1/")
    return httpx.Response(status, request=request, content=iter([b""]))


def open_transaction(build):
    def write(db):
        db.execute("insert into t values (1)")
        db.execute("nonsense")

    with closing(sqlite3.connect(":memory:")) as db:
        db.execute("create table t (n)")
        return verdict(build(on=sqlite3.Error), lambda: write(db), db)


def half_read(build):
    next(rows := iter([1, 2, 3]))
    return verdict(build(), ConnectionError, rows)


def dropped_response(build):
    response = answered("GET", 503)
    assert verdict(build(), response.raise_for_status) == "Retried"
    return "Closed" if response.is_closed else "Left open"


def generator(build, before):
    def decorate(work):
        def rows():
            yield from before
            yield work()

        return lambda: list(build()(rows)())

    outcome = trace(decorate, [ConnectionError, "ok"]).outcome
    if outcome == "ConnectionError":
        return "Not retried"
    return "Retried" if outcome == [*before, "ok"] else "Repeats its items"


def nested(build):
    def decorate(work):
        inner = build(attempts=None, seconds=None)(work)
        return build(seconds=0.1)(lambda: inner())

    return (
        "Ignore it" if trace(decorate, failing(ConnectionError)).attempts > MANY else "Keep to it"
    )


PROBES = {
    "Errors that are retried": errors,
    "Attempts": attempts,
    "Time limit": time_limit,
    "First delay": first_delay,
    "Longest delay": longest_delay,
    "Jitter": jitter,
    "`Retry-After`": retry_after,
    "When attempts run out": running_out,
    "A retry is logged at": lambda build: loudest_log(build(), [ConnectionError, "ok"]),
    "Giving up is logged at": lambda build: loudest_log(build(attempts=1), [ConnectionError]),
    "A POST that may have applied": lambda build: verdict(
        build(), answered("POST", 504).raise_for_status
    ),
    "A transaction left open": open_transaction,
    "A half-read iterator as an argument": half_read,
    "A failed attempt's HTTP response": dropped_response,
    "A generator that fails before its first item": lambda build: generator(build, []),
    "A generator that fails later": lambda build: generator(build, [1]),
    "Retried calls inside one with a time limit": nested,
}
TABLE = [
    [re.sub(r"\[(.*?)\]\(.*?\)", r"\1", cell) for cell in cells]
    for title, cells in table_lines()
    if title == DEFAULTS
]


def test_every_probe_has_its_row():
    assert [row[0] for row in TABLE] == list(PROBES)


@pytest.mark.parametrize("row", TABLE, ids=lambda row: row[0])
def test_default(row, caplog):
    caplog.set_level(logging.DEBUG, "anyretry")
    subject, *columns, change = row
    probe = PROBES[subject]
    builders = with_anyretry, with_tenacity, with_backoff, with_stamina
    assert [probe(build) for build in builders] == columns
    assert len(set(columns)) > 1
    if change:
        changed = Cell(change, OURS).settings(roll_back=lambda event: event.args[0].rollback())
        seen = probe(lambda **asked: with_anyretry(**asked, **changed))
        assert seen != columns[0]
        assert seen in columns[1:]
