"""What happens after a failure, in every form and on every runtime."""

import logging
import weakref
from contextlib import suppress
from datetime import timedelta

import httpx
import pytest

from anyretry import (
    Aborted,
    Bulkhead,
    CancelToken,
    CircuitBreaker,
    CircuitOpen,
    Policy,
    RetryBudget,
    attempt_number,
    retrying,
    scope,
)
from anyretry.testing import VirtualClock
from tests.support.ways import HTTPError, Script, story

pytestmark = pytest.mark.usefixtures("retry_clock")


def test_a_first_try_success_is_silent(way, events, retry_clock):
    assert way.call(Policy(), Script("ok")) == "ok"
    assert events == retry_clock.sleeps == []


def test_recovers_on_schedule(way, events, retry_clock):
    work = Script(ConnectionError, TimeoutError, ConnectionError, attempt_number)
    assert way.call(Policy(attempts=4, base_delay=1, name="db"), work) == 4
    assert retry_clock.sleeps == [1, 2, 4]
    assert [(e.kind, e.name, e.attempt, e.delay, e.waited) for e in events] == [
        ("retry", "db", 1, 1, 0),
        ("retry", "db", 2, 2, 1),
        ("retry", "db", 3, 4, 3),
        ("recovered", "db", 4, None, 7),
    ]
    assert attempt_number() == 1


def test_raises_the_last_error_untouched(way, events):
    last = ConnectionError("last")
    with pytest.raises(ConnectionError) as caught:
        way.call(Policy(), Script(ConnectionError, ConnectionError, last))
    assert caught.value is last
    assert (last.__context__, last.__cause__, vars(last)) == (None, None, {})
    assert story(events) == ["retry", "retry", "exhausted"]


def test_a_permanent_error_is_not_retried(way, events):
    with pytest.raises(KeyError):
        way.call(Policy(), Script(KeyError, "ok"))
    assert story(events) == ["permanent"]


@pytest.mark.parametrize(
    "error",
    [KeyboardInterrupt(), SystemExit(), Aborted(), ExceptionGroup("", [OSError(), Aborted()])],
    ids=repr,
)
def test_no_predicate_sees_a_cancellation(way, events, error):
    seen = []
    with pytest.raises(type(error)):
        way.call(Policy(retry_on=lambda e: seen.append(e) or True), Script(error, "ok"))
    assert seen == events == []


def test_any_condition_may_match(way):
    policy = Policy(attempts=9, retry_on=[KeyError, lambda error, attempt: attempt < 3])
    work = Script(OSError, OSError, KeyError, OSError, "ok")
    with pytest.raises(OSError):
        way.call(policy, work)
    assert work.calls == 4


def test_a_group_is_retried_only_if_every_leaf_matches(way):
    nested = ExceptionGroup("", [KeyError(), ExceptionGroup("", [KeyError()])])
    mixed = ExceptionGroup("", [KeyError(), ValueError()])
    with pytest.raises(ExceptionGroup) as caught:
        way.call(Policy(retry_on=KeyError), Script(nested, mixed, "ok"))
    assert caught.value is mixed


def test_a_predicates_own_error_propagates(way):
    with pytest.raises(ZeroDivisionError):
        way.call(Policy(retry_on=lambda error: 1 / 0), Script(OSError, "ok"))


def test_a_hint_adds_to_the_backoff(way, retry_clock):
    work = Script(HTTPError(429, retry_after="2"), HTTPError(503, retry_after="60"), "ok")
    assert way.call(Policy(base_delay=1), work) == "ok"
    assert retry_clock.sleeps == [3, 62]


@pytest.mark.parametrize(
    ("settings", "hint", "sleeps"),
    [
        ({}, 61, []),
        ({"max_delay": 5}, 6, []),
        ({"max_delay": 100}, 90, [91]),
        ({"max_hint": 10}, 10, [11]),
        ({"max_hint": 10}, 11, []),
        ({"max_hint": 0}, 1, []),
        ({"max_hint": 10, "max_delay": 5}, 10, [11]),
        ({"max_hint": 10, "max_delay": 100}, 11, []),
        ({"max_hint": None}, 9000, [9001]),
    ],
)
def test_max_hint_is_the_longest_wait_obeyed(runtime, retry_clock, events, settings, hint, sleeps):
    work = Script(HTTPError(429, retry_after=str(hint)), "ok")
    with suppress(HTTPError):
        runtime.call(retrying(Policy(**settings).replace(base_delay=1)), work)
    assert retry_clock.sleeps == sleeps
    assert story(events)[-1] == ("recovered" if sleeps else "hint_too_long")


def test_a_max_delay_that_was_given_caps_a_hinted_sleep(way, retry_clock):
    work = Script(HTTPError(429, retry_after="2"), HTTPError(503, retry_after="4.5"), "ok")
    assert way.call(Policy(base_delay=1, max_delay=5), work) == "ok"
    assert retry_clock.sleeps == [3, 5]


@pytest.mark.parametrize(
    ("hint", "sleep"),
    [
        (None, 1),
        (lambda e: timedelta(seconds=2), 3),
        (lambda e: -4, 1),
        (lambda e: float("nan"), 1),
    ],
)
def test_delay_hint_can_be_replaced(way, retry_clock, hint, sleep):
    way.call(Policy(base_delay=1, delay_hint=hint), Script(HTTPError(429, retry_after="99"), "ok"))
    assert retry_clock.sleeps == [sleep]


def test_the_reasons_to_give_up_come_in_order(way, events, retry_clock):
    def reason_with(names):
        token = CancelToken()
        objections = {
            "exhausted": {"attempts": 1},
            "cancelled": {"cancel": token},
            "hint_too_long": {"max_delay": 1},
            "deadline": {"max_time": 1},
            "circuit_open": {"guards": [CircuitBreaker(min_calls=1)]},
            "budget": {"budget": RetryBudget(0, 0)},
        }
        policy = Policy(**{key: value for n in names for key, value in objections[n].items()})

        def work():
            token.cancel()
            raise HTTPError(503, retry_after="2")

        with pytest.raises(Aborted if names[0] == "cancelled" else HTTPError):
            way.call(policy, work)
        return events[-1].reason

    order = ["exhausted", "cancelled", "hint_too_long", "deadline", "circuit_open", "budget"]
    assert [reason_with(order[n:]) for n in range(len(order))] == order
    assert retry_clock.sleeps == []


def test_max_time_counts_the_attempts_too(way, events, retry_clock):
    def slow():
        retry_clock.advance(2)
        raise TimeoutError

    with pytest.raises(TimeoutError):
        way.call(Policy(attempts=None, base_delay=1, max_time=6), slow)
    assert retry_clock.sleeps == [1]
    assert story(events) == ["retry", "deadline"]


def test_a_policy_can_have_its_own_clock_and_rng(way, retry_clock):
    clock = VirtualClock()
    policy = Policy(attempts=None, base_delay=1, max_time=2, clock=clock, rng=lambda: 0.5)
    with pytest.raises(OSError):
        way.call(policy, Script(ConnectionError))
    assert (clock.sleeps, retry_clock.sleeps) == ([0.5, 1], [])


def test_before_retry_runs_after_the_sleep_as_part_of_the_attempt(way, events, retry_clock):
    seen = []

    def reconnect(event):
        seen.append((type(event.error), retry_clock.now(), attempt_number()))
        if len(seen) == 1:
            raise ConnectionRefusedError

    hook = way.runtime.function(reconnect)
    work = Script(ConnectionResetError, attempt_number)
    assert way.call(Policy(base_delay=1, before_retry=hook), work) == 3
    assert seen == [(ConnectionResetError, 1, 2), (ConnectionRefusedError, 3, 3)]
    assert work.calls == 2


def test_before_retry_can_end_the_call(way):
    with pytest.raises(KeyError):
        way.call(Policy(before_retry=Script(KeyError)), Script(ConnectionError, "ok"))


def test_a_rejection_is_not_retried_by_default(way, events):
    breaker = CircuitBreaker()
    breaker.force_open()
    with pytest.raises(CircuitOpen):
        way.call(Policy(guards=[breaker]), Script("ok"))
    assert [(e.kind, e.reason) for e in events[1:]] == [("rejected", None), ("gave_up", "rejected")]


def test_a_cancelled_token_stops_even_the_first_attempt(way):
    token, work = CancelToken(), Script("ok")
    token.cancel("closing")
    with pytest.raises(Aborted, match="closing"):
        way.call(Policy(cancel=token), work)
    with pytest.raises(Aborted), scope(cancel=token):
        way.call(Policy(), work)
    assert work.calls == 0


def test_an_attempt_that_succeeds_keeps_its_result_despite_a_cancel(way):
    token = CancelToken()
    assert way.call(Policy(cancel=token), lambda: token.cancel() or "ok") == "ok"


def test_results_are_retried_and_the_last_is_returned(call_way, events):
    policy = Policy(retry_on_result=lambda result: result < 0)
    assert call_way.call(policy, Script(-1, 5)) == 5
    assert call_way.call(policy, Script(-1, -2, -3, 5)) == -3
    assert story(events) == ["retry", "recovered", "retry", "retry", "exhausted"]
    assert [event.result for event in events] == [-1, 5, -1, -2, -3]


def test_a_cancel_outranks_a_retryable_result(call_way):
    token = CancelToken()
    with pytest.raises(Aborted):
        call_way.call(Policy(cancel=token, retry_on_result=lambda result: True), token.cancel)


def test_arguments_pass_through(call_way):
    work = Script(ConnectionError, "ok")
    seen = []
    call_way.call(Policy(), lambda *a, **k: seen.append((a, k)) or work(), 1, policy=2, kind=3)
    assert seen == [((1,), {"policy": 2, "kind": 3})] * 2


def test_a_half_read_generator_is_not_sent_again(call_way, events, caplog):
    def insert_many(rows):
        next(rows)
        raise ConnectionError

    with pytest.raises(ConnectionError):
        call_way.call(Policy(), insert_many, (n for n in range(9)))
    assert story(events) == ["spent_argument"]
    [record] = caplog.records
    assert record.levelno == logging.WARNING
    assert "allow_spent_arguments" in record.message


@pytest.mark.parametrize(("idempotent", "calls"), [(False, 1), (True, 3)])
def test_a_write_in_doubt_is_sent_again_only_if_it_is_idempotent(way, idempotent, calls):
    response = httpx.Response(502, request=httpx.Request("POST", "http://127.0.0.1/"))
    work = Script(response.raise_for_status)
    with pytest.raises(httpx.HTTPStatusError):
        way.call(Policy(idempotent=idempotent), work)
    assert work.calls == calls


@pytest.mark.parametrize("is_cancelled", [False, True])
def test_a_response_is_closed_unless_the_caller_gets_it(call_way, is_cancelled):
    token = CancelToken()
    first, last = (httpx.Response(503, stream=httpx.ByteStream(b"")) for _ in range(2))
    work = Script(first, lambda: (is_cancelled and token.cancel()) or last)
    policy = Policy(attempts=2 + is_cancelled, retry_on_result=lambda _: True, cancel=token)
    with suppress(Aborted):
        call_way.call(policy, work)
    assert (first.is_closed, last.is_closed) == (True, is_cancelled)


def test_a_result_that_opens_the_circuit_is_returned_at_once(call_way, events, retry_clock):
    policy = Policy(retry_on_result=bool, guards=[Bulkhead(1), CircuitBreaker(min_calls=1)])
    assert call_way.call(policy, Script("busy")) == "busy"
    assert (story(events), retry_clock.sleeps) == (["open", "circuit_open"], [])


def test_a_policy_with_a_token_of_its_own_still_obeys_its_scopes(way):
    token = CancelToken()
    work = Script(lambda: token.cancel() or Script(ConnectionError)())
    with scope(cancel=token), pytest.raises(Aborted):
        way.call(Policy(cancel=CancelToken()), work)
    assert work.calls == 1


class Payload:
    pass


@pytest.mark.usefixtures("no_collector")
class TestMemory:
    @pytest.fixture
    def payloads(self):
        return weakref.WeakSet()

    @pytest.fixture
    def work(self, payloads):
        def work():
            payloads.add(payload := Payload())
            raise ConnectionError(len([payload]))

        return work

    def test_a_sleeping_call_holds_no_failed_frames(self, way, payloads, work):
        class Spy(VirtualClock):
            def sleep(self, seconds, flags):
                held.append(len(payloads))

            async def asleep(self, seconds, flags):
                held.append(len(payloads))

        held = []
        with pytest.raises(ConnectionError):
            way.call(Policy(clock=Spy()), work)
        assert held == [0, 0]

    @pytest.mark.parametrize("ending", ["exhausted", "repairing", "cancelled", "guarded"])
    def test_a_finished_call_leaves_no_cycle(self, way, payloads, work, ending):
        token = CancelToken()
        settings = {
            "repairing": {"before_retry": id},
            "cancelled": {
                "before_retry": id,
                "cancel": token,
                "on_event": lambda e: token.cancel(),
            },
            "guarded": {"guards": [CircuitBreaker()]},
        }
        try:
            way.call(Policy(**settings.get(ending, {})), work)
        except (ConnectionError, Aborted):
            pass
        else:
            pytest.fail("the call should have failed")
        assert not payloads
