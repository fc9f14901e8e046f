import stamina
import stamina.instrumentation

from anyretry import Policy, retrying
from tests.migrating.guide import A, Section
from tests.migrating.traces import LOOP, as_decorator, failing, trace, traces
from tests.support.ways import Script

section = Section("From stamina", stamina)
SETTINGS = section.row("@retry(on=A)").ours.value(retrying=dict)
POLICY = Policy(**SETTINGS)


def theirs(row):
    return stamina.retry(**{"on": A} | row.theirs.settings())


def ours(row):
    return retrying(**SETTINGS | row.ours.settings())


@section.check_all("@")
def decorator(row):
    row.compare(old := traces(row.theirs.value()), traces(row.ours.value()))
    assert old["keeps failing", 1].attempts == 10


@section.check_all("attempts|timeout|wait_")
def argument(row):
    row.compare(ported := traces(theirs(row)), traces(ours(row)))
    assert ported != traces(stamina.retry(on=A)), "no scenario shows what this row does"


@section.check("on=seconds_for")
def hook_with_a_delay(row):
    def both(*outcomes):
        return trace(theirs(row), outcomes), trace(ours(row), outcomes)

    row.compare(*both(A, A, "ok"))
    assert both(A, A, "ok") == ((3, [7, 7], "ok"), (3, [8.1, 8.2], "ok"))
    assert both(KeyError) == ((1, [], "KeyError"),) * 2
    patient = stamina.retry(timeout=None, **row.theirs.settings())
    assert trace(patient, [A("busy"), "ok"]) == (2, [90], "ok")
    assert trace(retrying(**row.ours.settings()), [A("busy"), "ok"]) == (1, [], "A")


@section.check_all("for attempt in")
def block(row):
    loops = row.theirs.function(LOOP), row.ours.function(LOOP, policy=POLICY)
    row.compare(*(traces(as_decorator(loop)) for loop in loops))


@section.check("attempt.num")
def number(row):
    def numbered(cell, attempts):
        def loop(work):
            for attempt in attempts:
                with attempt:
                    return work(), cell.value(attempt=attempt)

        return trace(as_decorator(loop), [A, A, "ok"])

    row.compare(old := numbered(row.theirs, stamina.retry_context(A)), numbered(row.ours, POLICY))
    assert old.outcome == ("ok", 3)


@section.check_all("RetryingCaller")
def caller(row):
    def calling(cell):
        return traces(lambda fn: lambda: cell.value(fn=lambda x: (fn(), x), x=7, policy=POLICY))

    row.compare(calling(row.theirs), calling(row.ours))


@section.check("set_on_retry_hooks([f])")
def hooks(row):
    old, new = [], []
    row.theirs.value(f=old.append, **vars(stamina.instrumentation))
    remove = row.ours.value(f=new.append)
    try:
        assert trace(stamina.retry(on=A), [A, "ok"]) == trace(retrying(POLICY), [A, "ok"])
    finally:
        remove()
    row.compare(len(old), len(new))
    assert (len(old), [event.kind for event in new]) == (1, ["retry", "recovered"])


@section.check("set_testing(True)")
def testing(row):
    def attempts(cell, decorate):
        work = Script(*failing(A))
        with cell.value():  # With nothing else to stop them, real sleeps would last for hours.
            try:
                decorate(lambda: work())()
            except A:
                return work.calls

    slow = {"wait_initial": 3600, "wait_max": 3600, "timeout": None}
    old = attempts(row.theirs, stamina.retry(on=A, **slow))
    new = attempts(row.ours, retrying(POLICY, base_delay=3600, max_delay=None, max_time=None))
    row.compare(old, new)
    assert (old, new) == (1, 10)
