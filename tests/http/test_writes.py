"""A POST or a PATCH is sent again only if that does no harm."""

import math
from contextlib import ExitStack, suppress

import pytest

from anyretry import (
    CircuitBreaker,
    CircuitOpen,
    Policy,
    Rule,
    Timeout,
    is_safe_to_repeat,
    is_transient,
    is_transient_response,
)
from anyretry.testing import inject, virtual_time
from examples.servers import wait_until
from tests.http.clients import READERS, SYNC, only, result
from tests.http.server import cut, hang_up, redirect, reply, reset, stall
from tests.support.ways import story

KEY = "Idempotency-Key"
IN_DOUBT = [408, 502, 503, 504, hang_up, reset]


@pytest.mark.parametrize("method", ["POST", "PATCH"])
async def test_a_write_whose_fate_is_unknown_is_sent_once(protected, server, events, method):
    http = protected()
    for fault in IN_DOUBT:
        route = server.route(fault, 200)
        with suppress(http.failure):
            assert (await http.request(method, route.url, body=b"order")).status == fault
        assert route.calls == 1
    assert story(events) == ["may_have_applied"] * len(IN_DOUBT)


async def test_a_write_that_timed_out_is_sent_once(protected, server, events):
    http = protected()
    with pytest.raises(http.timed_out):
        await http.post(server.route(stall, 200).url, timeout=0.05)
    assert story(events) == ["may_have_applied"]


@only(SYNC)
async def test_a_write_that_an_abandoned_thread_may_yet_send_is_not_resent(
    protected, server, events
):
    timeout, route = Timeout(60, sync="abandon"), server.route(429, 200)

    def hold_up_the_second_attempt(event):
        if (event.kind, event.attempt) == ("retry", 1):
            timeout.update(seconds=0.05)
            held_up.enter_context(inject(latency=math.inf, times=1))

    http = protected(guards=[timeout], on_event=hold_up_the_second_attempt)
    with ExitStack() as held_up:
        with pytest.raises(TimeoutError):
            await http.post(route.url, body=b"order")
        assert route.calls == 1
    wait_until(lambda: not timeout.snapshot()["abandoned"])
    assert story(events) == ["retry", "timeout", "may_have_applied"]


@only(READERS)
async def test_a_write_whose_reply_was_cut_is_sent_once(protected, server):
    http, route = protected(), server.route(cut, 200)
    with pytest.raises(http.failure):
        await http.post(route.url)
    assert route.calls == 1


@pytest.mark.parametrize("is_guarded", [False, True])
async def test_a_write_that_was_turned_away_is_resent(
    protected, server, dead_url, events, is_guarded
):
    guards = [CircuitBreaker(min_calls=99), Timeout(60, sync="abandon")] if is_guarded else []
    http, route = protected(guards=guards), server.route(429, reply(503, Retry_After=0), 200)
    assert (await http.post(route.url, body=b"order")).status == 200
    assert [seen.body for seen in route.seen] == [b"order"] * 3
    with pytest.raises(http.failure):
        await http.post(dead_url, body=b"order")
    assert story(events)[3:] == ["retry", "retry", "exhausted"]


async def test_what_vouches_for_a_write(protected, server):
    for settings, headers in [
        ({"idempotent": True}, {}),
        ({}, {KEY: "mine"}),
        ({}, {"x-goog-IDEMPOTENCY-key": "mine"}),
        ({"idempotency_key": KEY}, {}),
        ({"idempotency_key": "X-Request-Id"}, {}),
        ({"idempotency_key": "X-Request-Id"}, {"x-request-id": "mine"}),
    ]:
        route = server.route(502, reset, 200)
        assert (await protected(**settings).post(route.url, headers=headers)).status == 200


async def test_a_listed_status_vouches_for_that_status_alone(protected, server):
    for settings in {"retry_on": (is_transient, 500)}, {"rules": [Rule(500)]}:
        route = server.route(500, 502, 200)
        assert (await protected(**settings).post(route.url)).status == 502


async def test_what_does_not_vouch_for_a_write(protected, server):
    for settings, headers in [
        ({"retry_on": Exception}, {}),
        ({"retry_on": lambda error: True}, {}),
        ({"rules": [Rule(Exception)]}, {}),
        ({"retry_on_result": lambda response: True}, {}),
        ({}, {KEY: ""}),
        ({}, {"X-Request-Id": "mine"}),
    ]:
        route = server.route(502, 200)
        assert (await protected(**settings).post(route.url, headers=headers)).status == 502


async def test_an_unwanted_success_does_not_resend_a_write(protected, server):
    http = protected(retry_on=429, retry_on_result=lambda response: True)
    assert (await http.post(server.route(429, 202, 200).url)).status == 202


async def test_a_write_may_wait_for_the_circuit(protected, server):
    with virtual_time():
        breaker = CircuitBreaker(min_calls=1, open_for=5)
        await protected(guards=[breaker], attempts=1).get(server.route(503).url)
        assert breaker.state == "open"
        http = protected(guards=[breaker], retry_on=(is_transient, CircuitOpen))
        assert (await http.post(server.route(200).url)).status == 200


async def test_a_repair_that_fails_is_no_reason_to_give_up_a_write(protected, server):
    def repair(event):
        if event.attempt == 1:
            raise ConnectionResetError

    route = server.route(401, 200)
    http = protected(rules=[Rule(401)], before_retry=repair)
    assert (await http.post(route.url)).status == 200


async def test_each_call_has_one_key_of_its_own(protected, server):
    http, route = protected(idempotency_key=f" {KEY} "), server.route(502, 200, 502, 200)
    await http.post(route.url)
    await http.request("PATCH", route.url)
    await http.post(route.url, headers={KEY.lower(): "mine"})
    await http.put(route.url)
    first, again, second, second_again, *rest = route.header(KEY)
    assert first == again != second == second_again
    assert len(first) == 36
    assert rest == ["mine", None]


@only(READERS)
async def test_a_request_that_is_sent_twice_is_two_calls(protected, server):
    http, route = protected(idempotency_key=KEY), server.route(200)
    request = (await http.post(route.url)).response.request
    await result(http.client.send(request))
    assert len(set(route.header(KEY))) == 2


async def test_the_key_follows_a_redirect(protected, server):
    last = server.route(502, 200)
    first = server.route(502, redirect(307, last))
    assert (await protected(idempotency_key=KEY).post(first.url, body=b"order")).status == 200
    [key] = set(first.header(KEY) + last.header(KEY))
    assert key


async def under(policy, http, url, check=True):
    """POST under an outer retry, and give the error that it ends in."""

    async def call():
        response = (await http.post(url)).response
        if check:
            response.raise_for_status()
        return response

    def sync_call():
        try:
            call().send(None)
        except StopIteration as done:
            return done.value

    try:
        await result(policy.acall(call) if http.is_async else policy.call(sync_call))
    except Exception as error:
        return error


@pytest.mark.parametrize("last", [502, 429, hang_up])
async def test_an_outer_retry_does_not_trust_the_added_key(protected, server, last):
    """The first send may have applied, whatever the last shows, and a new call has a new key."""
    http = protected(idempotency_key=KEY, attempts=2)
    for settings in {}, {"retry_on": is_safe_to_repeat}, {"retry_on_result": is_transient_response}:
        route, policy = server.route(502, last), Policy(base_delay=0, **settings)
        await under(policy, http, route.url, check=policy.retry_on_result is None)
        assert route.calls == 2


async def test_an_outer_retry_goes_on_if_every_send_was_turned_away(protected, server):
    http, route = protected(idempotency_key=KEY, attempts=2), server.route(429)
    await under(Policy(base_delay=0, retry_on=is_safe_to_repeat), http, route.url)
    assert route.calls == 6


async def test_an_outer_retry_trusts_the_callers_key(protected, server):
    http, route = protected(attempts=2), server.route(502)
    http.client.headers[KEY] = "mine"
    await under(Policy(base_delay=0), http, route.url)
    assert route.calls == 6


async def test_an_outer_retry_is_not_fooled_by_a_refusal_after_a_lost_reply(protected, own_server):
    http = protected(idempotency_key=KEY, attempts=2, before_retry=lambda event: own_server.stop())
    heard = []
    policy = Policy(base_delay=0, on_event=heard.append)
    error = await under(policy, http, own_server.route(hang_up).url)
    assert story(heard) == ["may_have_applied"]
    assert not is_safe_to_repeat(error)
