from functools import partial

import backoff

from anyretry import retrying
from tests.migrating.guide import A, Section
from tests.migrating.traces import ATTEMPT_TAKES, failing, heard, logged, trace, traces

section = Section("From backoff", backoff)
FIRST = section.row("@on_exception(expo, A)")


def theirs(*rows, **names):
    wait, settings = backoff.expo, {}
    for row in rows:
        args, kwargs = row.theirs.arguments(**names)
        [wait], settings = args or [wait], settings | kwargs
    return backoff.on_exception(wait, A, **settings)


def ours(*rows, **names):
    settings = FIRST.ours.value(retrying=dict)
    for row in rows:
        settings |= row.ours.settings(**names)
    return retrying(**settings)


def both(*rows, outcomes=None, draw=1.0):
    return [trace(port(*rows), outcomes or failing(A), draw=draw) for port in (theirs, ours)]


@section.check_all("@")
def decorator(row):
    row.compare(old := traces(row.theirs.value()), traces(row.ours.value()))
    assert max(run.attempts for run in old.values()) > 20


@section.check_all(r"max_tries|expo|constant|jitter|giveup")
def argument(row):
    row.compare(ported := traces(theirs(row)), traces(ours(row)))
    assert ported != traces(theirs()), "no scenario shows what this row does"


@section.check("max_time=30")
def max_time(row):
    old, new = both(row, section.row("constant, interval=15"), draw=0.6)
    row.compare(old, new)
    assert new == (4, [9, 9, 9], "A")
    assert old == (5, [9, 9, 9, round(3 - 4 * ATTEMPT_TAKES, 6)], "A")


@section.check("runtime, value=seconds_for")
def runtime(row):
    unjittered = section.row("jitter=None")
    assert traces(theirs(row, unjittered)) == traces(ours(row, unjittered))
    old, new = both(row, outcomes=[A, A("busy"), "ok"], draw=0.5)
    row.compare(old, new)
    assert (old, new) == ((3, [3.5, 45], "ok"), (3, [7, 90], "ok"))


@section.check("jitter=random_jitter")
def random_jitter(row):
    assert traces(theirs(row)) == traces(ours(row))
    old, new = both(row, section.row("expo, factor=2, base=3, max_value=60"))
    row.compare(old, new)
    assert new == old._replace(sleeps=[min(seconds, 60) for seconds in old.sleeps])


@section.check("raise_on_giveup=False")
def raise_on_giveup(row):
    limit = section.row("max_tries=5")
    old = traces(theirs(row, limit))
    row.compare(old, traces(lambda work: row.ours.value()(ours(limit)(work))))
    assert old["keeps failing", 1].outcome is None


@section.check("logger=logger")
def logs(row):
    limit = section.row("max_tries=5")
    old, new = (logged(port(row, limit), failing(A("secret"))) for port in (theirs, ours))
    row.compare(old, new)
    assert old[0] == new[0]
    assert (old[1], new[1]) == ([("INFO", True)] * 4 + [("ERROR", True)], [("INFO", False)] * 5)


def calls_of_the_hook(row):
    """Count them for a call that succeeds, recovers, runs out of attempts, and has a bug."""
    limit = section.row("max_tries=5")
    scenarios = ["ok"], [A, "ok"], failing(A), [KeyError]
    old, new = (
        [heard(partial(port, row, limit), outcomes) for outcomes in scenarios]
        for port in (theirs, ours)
    )
    row.compare(old, new)
    assert [run for run, _ in old] == [run for run, _ in new]
    return [len(notes) for _, notes in old], [len(notes) for _, notes in new]


@section.check("on_backoff=f")
def on_backoff(row):
    assert calls_of_the_hook(row)[1] == [0, 1, 4, 0]


@section.check("on_giveup=f")
def on_giveup(row):
    assert calls_of_the_hook(row) == ([0, 0, 1, 0], [0, 0, 1, 1])


@section.check("on_success=f")
def on_success(row):
    assert calls_of_the_hook(row) == ([1, 1, 0, 0], [0, 1, 0, 0])


@section.check_all("details")
def details(row):
    hook, outcomes = section.row("on_backoff=f"), [A("one"), A("two"), "ok"]
    old = heard(partial(theirs, hook), outcomes, lambda it: row.theirs.value(details=it))
    row.compare(old, heard(partial(ours, hook), outcomes, lambda it: row.ours.value(event=it)))
    assert len(old[1]) == 2
