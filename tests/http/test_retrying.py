"""What is retried, what the caller gets in the end, and what is heard of it."""

import logging

import pytest

from anyretry import (
    Aborted,
    CancelToken,
    Policy,
    RetryBudget,
    Rule,
    attempt_number,
    is_transient,
    is_transient_response,
    scope,
)
from anyretry.http import protect
from anyretry.testing import VirtualClock, inject, virtual_time
from tests.http.clients import ASYNC, READERS, only
from tests.http.server import cut, hang_up, reply, reset, stall, unfinished
from tests.support.ways import story


async def test_a_success_is_sent_once_and_makes_no_event(protected, server, events):
    route = server.route(200)
    assert (await protected().get(route.url))[:2] == (200, b"200")
    assert (route.calls, events) == (1, [])


async def test_the_default_policy_recovers(unprotected, server, events):
    http, route = unprotected(), server.route(503, reset, 200)
    protect(http.client)
    with virtual_time() as clock:
        assert (await http.get(route.url)).status == 200
    assert story(events) == ["retry", "retry", "recovered"]
    assert len(clock.sleeps) == 2


@pytest.mark.parametrize("method", ["GET", "HEAD", "PUT", "DELETE"])
async def test_every_passing_fault_is_retried(protected, server, method):
    route = server.route(408, 429, 502, 503, 504, 522, 529, hang_up, reset, 200)
    assert (await protected(attempts=10).request(method, route.url)).status == 200
    assert [seen.method for seen in route.seen] == [method] * 10


async def test_a_read_timeout_is_retried(protected, server):
    route = server.route(stall, 200)
    assert (await protected(attempts=50).get(route.url, timeout=0.1)).status == 200


async def test_any_other_status_is_returned_at_once(protected, server):
    http = protected()
    for status in 400, 401, 404, 500, 501:
        route = server.route(status, 200)
        assert (await http.get(route.url))[:2] == (status, b"%d" % status)
        assert route.calls == 1


async def test_the_last_response_is_returned_whole(protected, server, events):
    route = server.route(reply(503, b"first"), reply(503, b"second"), reply(502, b"last"))
    assert (await protected().get(route.url))[:2] == (502, b"last")
    assert story(events) == ["retry", "retry", "exhausted"]


async def test_the_last_error_is_the_clients_own(protected, server):
    http, route = protected(), server.route(503, hang_up)
    with pytest.raises(http.failure) as raised:
        await http.get(route.url)
    assert route.calls == 3  # aiohttp would have resent in silence.
    assert not isinstance(raised.value.__context__, http.status_error)


async def test_a_predicate_gets_the_clients_status_error_once(protected, server):
    asked, route = [], server.route(500, 418, 200)
    http = protected(retry_on=lambda error: asked.append(error) or len(asked) == 1)
    assert (await http.get(route.url)).status == 418
    assert [type(error) for error in asked] == [http.status_error] * 2


async def test_statuses_and_rules_match_responses(protected, server):
    http = protected(
        retry_on=(is_transient, 500), rules=[Rule(429, attempts=6), Rule(503, attempts=1)]
    )
    for status, calls in (500, 3), (429, 6), (503, 1), (502, 3):
        route = server.route(status)
        assert (await http.get(route.url)).status == status
        assert route.calls == calls


async def test_retry_on_result_sees_each_response_once(protected, server):
    asked, route = [], server.route(202, 500, 200)

    def unwanted(response):
        asked.append(getattr(response, "status_code", None) or response.status)
        return asked[-1] != 200

    assert (await protected(retry_on_result=unwanted).get(route.url)).status == 200
    assert asked == [202, 500, 200]


async def test_a_rule_wins_over_retry_on_result(protected, server):
    http = protected(retry_on_result=is_transient_response, rules=[Rule(429, attempts=5)])
    await http.get((route := server.route(429)).url)
    assert route.calls == 5


async def test_the_servers_hint_is_obeyed(protected, server, events):
    http = protected(clock=(clock := VirtualClock()))
    route = server.route(reply(429, Retry_After=7), reply(503, Retry_After=3600))
    assert (await http.get(route.url)).status == 503
    assert clock.sleeps == [7]
    assert story(events) == ["retry", "hint_too_long"]


@only(READERS)
async def test_a_reply_that_is_cut_short_is_retried(protected, server):
    route = server.route(cut, cut, 200)
    assert (await protected().get(route.url)).body == b"200"


async def test_a_stream_is_retried_only_until_its_headers(protected, server):
    http, route = protected(attempts=9), server.route(unfinished(503), reset, cut, 200)
    async with http.stream(route.url) as (status, chunks):
        with pytest.raises(http.failure):
            [chunk async for chunk in chunks]
    assert (status, route.calls) == (200, 3)


async def test_the_last_response_can_still_be_streamed(protected, server):
    async with protected().stream(server.route(503).url) as (status, chunks):
        assert (status, b"".join([chunk async for chunk in chunks])) == (503, b"503")


async def test_before_retry_may_change_the_request(protected, server):
    def renew(event):
        event.args[0].headers["Authorization"] = f"Bearer {attempt_number()}"

    http, route = protected(rules=[Rule(401, before_retry=renew)]), server.route(401, 200)
    sent = await http.post(route.url, body=b"order", headers={"Authorization": "Bearer 1"})
    assert sent.status == 200
    assert route.header("Authorization") == ["Bearer 1", "Bearer 2"]


@only(ASYNC)
async def test_before_retry_may_use_the_same_client(protected, server):
    login, route = server.route(429, reply(200, b"fresh")), server.route(unfinished(401), 200)

    async def renew(event):
        event.args[0].headers["Authorization"] = (await http.post(login.url)).body.decode()

    http = protected(rules=[Rule(401, before_retry=renew)])
    async with http.stream(route.url) as (status, _):
        assert status == 200
    assert route.header("Authorization") == [None, "fresh"]


async def test_events_and_logs_name_only_the_method_and_host(protected, server, events, caplog):
    caplog.set_level(logging.DEBUG, "anyretry")
    url = server.route(503, 200).url.replace("//", "//user:secret@") + "?token=secret"
    await protected().put(url)
    assert [event.name for event in events] == ["PUT 127.0.0.1"] * 2
    logged = repr([vars(record) for record in caplog.records if record.name == "anyretry"])
    assert "HTTP 503" in logged
    assert "secret" not in logged + repr(events)
    assert "private-path" not in logged + repr(events)


async def test_the_policys_name_wins(protected, server, events):
    await protected(name="shop").get(server.route(503, 200).url)
    assert {event.name for event in events} == {"shop"}


async def test_a_budget_earns_from_successes(protected, server, events):
    http = protected(budget=RetryBudget(ratio=0.5, min_per_second=0), attempts=50)
    for _ in range(4):
        await http.get(server.route(200).url)
    await http.get((route := server.route(503)).url)
    assert 1 < route.calls < 50
    assert story(events)[-1] == "budget"


async def test_a_scope_limits_the_retries(protected, server):
    http, route = protected(attempts=9), server.route(503)
    with scope(total_retries=2):
        await http.get(route.url)
        await http.get(route.url)
    assert route.calls == 4


async def test_a_cancelled_token_sends_nothing(protected, server):
    token, route = CancelToken(), server.route(200)
    token.cancel()
    with pytest.raises(Aborted):
        await protected(cancel=token).get(route.url)
    with pytest.raises(Aborted), scope(cancel=token):
        await protected().get(route.url)
    assert route.calls == 0


async def test_injected_faults_reach_a_client(protected, server):
    http, route = protected(), server.route(200)
    with inject("GET 127.0.0.1", error=ConnectionResetError, times=2) as faults:
        assert (await http.get(route.url)).status == 200
    assert (faults.count, route.calls) == (2, 1)


async def test_a_second_protect_replaces_the_first(protected, server):
    http, route = protected(attempts=5, idempotency_key="Idempotency-Key"), server.route(429)
    protect(http.client, Policy(attempts=2, base_delay=0))
    await http.post(route.url)
    assert route.header("Idempotency-Key") == [None, None]


async def test_other_clients_are_left_alone(protected, unprotected, server):
    protected()
    assert (await unprotected().get(server.route(503, 200).url)).status == 503
