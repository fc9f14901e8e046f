"""What an event says of its call."""

from contextlib import suppress

import pytest

from anyretry import (
    AttemptTimeout,
    CircuitBreaker,
    Hedge,
    Policy,
    RateLimit,
    Timeout,
    fallback,
    retrying,
)
from tests.support.ways import Pause, Script


def test_an_event_has_the_arguments_and_does_not_show_them(call_way, events, retry_clock):
    call_way.call(Policy(), Script(ConnectionError, "ok"), ["hunter2"], password="hunter2")
    assert [(e.args[-1], e.kwargs) for e in events] == [(["hunter2"], {"password": "hunter2"})] * 2
    assert "hunter2" not in repr(events)


def test_an_event_can_be_hashed(events, retry_clock):
    Policy().call(Script(ConnectionError, "ok"), [], rows=[])
    assert len(set(events)) == 2


def test_before_retry_can_change_a_keyword_argument(call_way, retry_clock):
    policy = Policy(retry_on=KeyError, before_retry=lambda event: event.kwargs.update(key="new"))
    assert call_way.call(policy, lambda key: {"new": "ok"}[key], key="old") == "ok"


def test_elapsed_runs_from_the_first_failure(way, events, retry_clock):
    script = Script(ConnectionError, ConnectionError, "ok")

    def slow():
        retry_clock.advance(100)
        return script()

    way.call(Policy(base_delay=1), slow)
    assert [e.elapsed for e in events] == pytest.approx([0, 101, 203])


def test_guards_events_have_the_arguments_and_the_time(runtime, events, retry_clock):
    guards = [RateLimit(1, per=10), CircuitBreaker(min_calls=2, open_for=99)]
    protected = fallback(lambda *args, **kwargs: "stale")(
        retrying(base_delay=1, guards=guards)(runtime.function(Script(ConnectionError)))
    )
    for _ in range(2):
        runtime.run(protected, 1, key=2)
    elapsed = {event.kind: event.elapsed for event in events}
    assert {"waited", "state_change", "rejected", "fallback"} <= elapsed.keys()
    assert all((event.args, event.kwargs) == ((1,), {"key": 2}) for event in events)
    assert elapsed["waited"] == elapsed["state_change"] == pytest.approx(10, abs=0.3)
    assert elapsed["rejected"] == 0


@pytest.mark.parametrize("kind", ["timeout", "hedge"])
def test_so_do_those_of_the_guards_that_time_a_call(loop, events, kind):
    guard = Timeout(0.01) if kind == "timeout" else Hedge(0.01)
    with suppress(AttemptTimeout):
        loop.call(guard, Script(Pause(60), "ok"), 1, key=2)
    assert [(e.kind, e.args, e.kwargs) for e in events] == [(kind, (1,), {"key": 2})]
