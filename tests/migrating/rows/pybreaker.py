from datetime import UTC, datetime, timedelta
from unittest import mock

import pybreaker

from anyretry import CircuitBreaker
from tests.migrating.guide import A, B, Section
from tests.migrating.traces import one_clock, outcome_of
from tests.support.ways import Script

section = Section("From pybreaker", pybreaker)
FIRST = section.row("fail_max=5, reset_timeout=60")
WORDS = {"CircuitBreakerError": "refused", "CircuitOpen": "refused"}


def both(row, steps, **also):
    """Take steps, each a wait or a call's outcome. List for each call if it ran, and its end."""
    old = FIRST.theirs.settings() | row.theirs.settings() | also
    new = FIRST.ours.settings() | row.ours.settings()
    return take(steps, pybreaker.CircuitBreaker, old), take(steps, CircuitBreaker, new)


def take(steps, build, settings):
    calls = []
    with one_clock() as clock, mock.patch("pybreaker.datetime") as calendar:
        calendar.now = lambda zone: datetime(2000, 1, 1, tzinfo=UTC) + timedelta(0, clock.now())
        call = build(**settings)(lambda work: work())
        for step in steps:
            if isinstance(step, int):
                clock.advance(step)
            else:
                outcome = outcome_of(call, work := Script(step))
                calls.append((work.calls, WORDS.get(outcome, outcome)))
    return calls


@section.check("fail_max=5, reset_timeout=60")
def opening(row):
    outage = [*[A] * 5, "ok", 59, "ok", 2, A, "ok", 61, "ok", "ok"]
    old, new = both(row, outage)
    row.compare(old, new)
    assert [ran for ran, _ in old] == [ran for ran, _ in new] == [1] * 5 + [0, 0, 1, 0, 1, 1]
    assert (old[4], new[4]) == ((1, "refused"), (1, "A"))
    assert both(row, outage, throw_new_error_on_trip=False) == (new, new)
    old, new = both(row, ["ok", *[A] * 6, 35, *[A] * 6])
    assert (old[6], new[6], new[-1]) == ((0, "refused"), (1, "A"), (0, "refused"))


@section.check("exclude=[B]")
def exclude(row):
    old, new = both(row, [*[B] * 9, 99, *[A] * 6], throw_new_error_on_trip=False)
    row.compare(old, new)
    assert old == [(1, "B")] * 9 + [(1, "A")] * 5 + [(0, "refused")]


@section.check("success_threshold=2")
def success_threshold(row):
    steps = [*[A] * 5, 61, "ok", A, "ok", 61, "ok", "ok", A, "ok"]
    old, new = both(row, steps, throw_new_error_on_trip=False)
    row.compare(old, new)
    assert [ran for ran, _ in old[5:]] == [1, 1, 0, 1, 1, 1, 1]
