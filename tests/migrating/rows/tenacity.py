import asyncio
import threading
from functools import partial

import tenacity

from anyretry import CancelToken, Policy, retrying
from tests.migrating.guide import A, B, Section
from tests.migrating.traces import (
    ATTEMPT_TAKES,
    LOOP,
    as_decorator,
    failing,
    heard,
    logged,
    trace,
    traces,
)

section = Section("From tenacity", tenacity)

# Each of the three arguments that a row leaves alone, in both libraries.
USUAL = {
    "stop": ({"stop": tenacity.stop_after_attempt(6)}, {"attempts": 6}),
    "wait": ({"wait": tenacity.wait_fixed(4)}, {"base_delay": 4, "multiplier": 1, "jitter": False}),
    "retry": ({"retry": tenacity.retry_if_exception_type((A, B))}, {"retry_on": (A, B)}),
}


def argument_of(row):
    return row.theirs.code.partition("=")[0]


def theirs(*rows, **names):
    settings = {"reraise": True}
    for argument, (usual, _) in USUAL.items():
        settings |= {} if argument in map(argument_of, rows) else usual
    for row in rows:
        settings |= {} if row.theirs.text.startswith("No ") else row.theirs.settings(**names)
    return tenacity.retry(**settings)


def our_settings(*rows, **names):
    settings = {}
    for argument, (_, usual) in USUAL.items():
        settings |= {} if argument in map(argument_of, rows) else usual
    for row in rows:
        settings |= row.ours.settings(**names)
    return settings


def ours(*rows, **names):
    return retrying(**our_settings(*rows, **names))


def both(row, outcomes, **names):
    pair = trace(theirs(row, **names), outcomes), trace(ours(row, **names), outcomes)
    row.compare(*pair)
    return pair


@section.check_all(r"(stop|wait|retry)(=|$)")
def argument(row):
    row.compare(ported := traces(theirs(row)), traces(ours(row)))
    assert ported != traces(theirs()), "no scenario shows what this row does"


@section.check("stop=stop_after_delay(30)")
def stop_after_delay(row):
    old, new = both(row, failing(A))
    assert old == (new.attempts + 1, [*new.sleeps, 4], new.outcome)
    assert sum(new.sleeps) < 30 < sum(old.sleeps)


@section.check("stop=stop_when_event_set(event)")
def stop_when_event_set(row):
    def stopping(stop):
        def attempt():
            stop()
            raise A

        return [A, A, attempt]

    event, token = threading.Event(), CancelToken()
    old = trace(theirs(row, event=event), stopping(event.set))
    new = trace(ours(row, token=token), stopping(token.cancel))
    row.compare(old, new)
    assert (old, new) == ((3, [4, 4], "A"), (3, [4, 4], "Aborted"))


@section.check("wait=wait_exponential(max=10) + wait_random(0, 3)")
def jitter_above_the_cap(row):
    old, new = both(row, failing(A))
    assert old == (6, [4, 5, 7, 11, 13], "A")
    assert new == (6, [4, 5, 7, 10, 10], "A")


@section.check("retry=retry_if_not_exception_type(A)")
def all_but_one(row):
    assert traces(theirs(row)) == traces(ours(row))
    for error in KeyboardInterrupt, asyncio.CancelledError:
        old, new = both(row, [error, "ok"])
        assert (old, new) == ((2, [4], "ok"), (1, [], error.__name__))


@section.check("retry=retry_if_result(f)")
def result(row):
    old, new = traces(theirs(row)), traces(ours(row))
    row.compare(old, new)
    for key, run in old.items():
        assert new[key] == (run._replace(outcome=None) if run.outcome == "RetryError" else run)


@section.check("reraise=True")
def reraise(row):
    row.compare(traces(theirs(row)), traces(ours(row)))


@section.check("before_sleep=before_sleep_log(logger, logging.WARNING)")
def logs(row):
    old, new = logged(theirs(row), failing(A("secret"))), logged(ours(row), failing(A("secret")))
    row.compare(old, new)
    assert old[0] == new[0]
    assert (old[1], new[1]) == ([("WARNING", True)] * 5, [("WARNING", False)] * 6)


@section.check("before_sleep=f")
def before_sleep(row):
    for outcomes, calls in (failing(A), 5), ([A, "ok"], 1), ([KeyError], 0):
        row.compare(
            old := heard(partial(theirs, row), outcomes), heard(partial(ours, row), outcomes)
        )
        assert len(old[1]) == calls


@section.check("retry_error_callback=f")
def retry_error_callback(row):
    def ported(f):
        return lambda work: row.ours.value(f=f, A=(A, B))(ours()(work))

    assert traces(theirs(row, f=lambda state: "stale")) == traces(ported(lambda error: "stale"))

    def arguments(*args, **kwargs):
        return [type(arg) for arg in args], kwargs

    old = trace(theirs(row, f=arguments), failing(A), 1, key=2).outcome
    new = trace(ported(arguments), failing(A), 1, key=2).outcome
    row.compare(old, new)
    assert (old, new) == (([tenacity.RetryCallState], {}), ([A, int], {"key": 2}))


@section.check_all(r"retry_state\.")
def fields(row):
    hook, outcomes = section.row("before_sleep=f"), failing(A("one"))
    old = heard(partial(theirs, hook), outcomes, lambda it: row.theirs.value(retry_state=it))
    new = heard(partial(ours, hook), outcomes, lambda it: row.ours.value(event=it))
    row.compare(old, new)
    assert len(old[1]) == 5
    return old[1], new[1]


@section.check("retry_state.seconds_since_start")
def seconds_since_start(row):
    gaps = {round(old - new, 6) for old, new in zip(*fields(row), strict=True)}
    assert gaps == {ATTEMPT_TAKES}


@section.check('fn.statistics["attempt_number"]')
def statistics(row):
    def read(cell, decorate):
        made = []
        run = trace(
            lambda work: made.append(decorate(work)) or made[0],
            [A, A, lambda: cell.value(fn=made[0])],
        )
        return run, cell.value(fn=made[0])

    old, new = read(row.theirs, theirs()), read(row.ours, ours())
    row.compare(old, new)
    assert (old, new) == (((3, [4, 4], 3), 3), ((3, [4, 4], 3), 1))


@section.check_all("for attempt in")
def block(row):
    row.compare(*(traces(as_decorator(cell.function(LOOP))) for cell in (row.theirs, row.ours)))


@section.check_all(r"Client\.get\.retry_with")
def retry_with(row):
    def changed(cell, decorate):
        def call(work):
            class Client:
                @decorate
                def get(self, x):
                    return work(), type(self).__name__, x

            policy = Policy(**our_settings())
            return lambda: cell.value(Client=Client, client=Client(), x=7, policy=policy)

        return traces(call)

    row.compare(old := changed(row.theirs, theirs()), changed(row.ours, ours()))
    assert old["succeeds", 1].outcome == ("ok", "Client", 7)
    assert old["keeps failing", 1] == (2, [4], "A")
