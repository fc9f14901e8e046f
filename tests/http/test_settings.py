"""All that a client was set up to do, it still does."""

import copy
from functools import partial
from unittest import mock

import aiohttp
import httpx
import pytest
import requests

from anyretry import Policy
from anyretry.http import protect
from tests.http.clients import AIOHTTP, HTTPX, READERS, REQUESTS, only
from tests.http.server import cut, redirect, reply, reset
from tests.support.processes import python
from tests.support.ways import story

CHALLENGE = reply(401, WWW_Authenticate='Digest realm="shop", nonce="1", qop="auth"')


async def test_tls_is_retried(protected, tls_server):
    route = tls_server.route(503, reset, 200)
    assert (await protected().put(route.url, body=b"a")).status == 200


async def test_certificates_are_still_checked(protected, stranger, events):
    http, route = protected(), stranger.route(200)
    with pytest.raises(http.failure):
        await http.get(route.url)
    assert (route.calls, story(events)) == (0, ["permanent"])


async def test_every_attempt_goes_through_the_proxy(protected, server, tls_server, proxy):
    http = protected(client={"proxy": proxy.url})
    closing = reply(503, Connection="close")
    for target, method in (server, "GET"), (tls_server, "CONNECT"):
        proxy.relayed.clear()
        assert (await http.get(target.route(closing, reset, 200).url)).status == 200
        assert proxy.relayed == [method] * 3


async def test_cookies_are_kept_and_resent(protected, server):
    http, route = protected(), server.route(503, 200)
    await http.get(server.route(503, reply(200, Set_Cookie="basket=1")).url)
    await http.get(route.url)
    assert route.header("Cookie") == ["basket=1"] * 2


async def test_hooks_see_the_last_response_of_each_hop(protected, server):
    http, heard = protected(), []
    http.hook(heard.append)
    await http.get(server.route(503, redirect(302, server.route(502, 404))).url)
    assert heard == [302, 404]


async def test_credentials_do_not_follow_a_redirect_elsewhere(protected, server, tls_server):
    last = server.route(503, 200)
    first = tls_server.route(503, redirect(302, last))
    await protected().get(first.url, headers={"Authorization": "Bearer secret"})
    assert first.header("Authorization") == ["Bearer secret"] * 2
    assert last.header("Authorization") == [None] * 2


async def test_both_requests_of_digest_auth_are_retried(protected, server):
    http, route = protected(), server.route(503, CHALLENGE, 503, 200)
    options = {}
    if http.package == "aiohttp":
        options["middlewares"] = [aiohttp.DigestAuthMiddleware("me", "secret")]
    else:
        digest = (
            requests.auth.HTTPDigestAuth if http.package == "requests" else http.httpx.DigestAuth
        )
        http.client.auth = digest("me", "secret")
    assert (await http.put(route.url, body=b"a", **options)).status == 200
    assert [bool(value) for value in route.header("Authorization")] == [False, False, True, True]


@only(HTTPX)
async def test_an_auth_flows_own_post_does_not_share_the_key(protected, server):
    http = protected(idempotency_key="Idempotency-Key")
    login, route = server.route(200), server.route(200)

    class Auth(http.httpx.Auth):
        def auth_flow(self, request):
            assert request.headers["Idempotency-Key"]  # So it can be signed.
            yield http.httpx.Request("POST", login.url)
            yield request

    http.client.auth = Auth()
    await http.post(route.url)
    assert login.header("Idempotency-Key") == [None]


@only(HTTPX)
async def test_a_mounted_transport_is_retried(protected, unprotected):
    httpx, statuses = unprotected().httpx, iter([503, 200])
    mounts = {"inner://": httpx.MockTransport(lambda request: httpx.Response(next(statuses)))}
    assert (await protected(client={"mounts": mounts}).get("inner://shop/")).status == 200


@only(HTTPX)
async def test_a_call_inside_a_streams_hook_is_not_streamed(protected, server):
    outer, inner, route, bodies = protected(), protected(), server.route(cut, 200), []

    async def async_hook(response):
        bodies.append((await inner.client.get(route.url)).content)

    def hook(response):
        bodies.append(inner.client.get(route.url).content)

    outer.client.event_hooks["response"] = [async_hook if outer.is_async else hook]
    async with outer.stream(server.route(200).url):
        assert bodies == [b"200"]


@only(REQUESTS)
async def test_adapters_can_be_mounted_and_changed_afterwards(protected, server):
    session, adapter = protected().client, requests.adapters.HTTPAdapter()
    session.mount(server.url, adapter)
    found = session.get_adapter(server.url)
    found.note = "mine"
    assert (found, adapter.note, session.adapters[server.url]) == (adapter, "mine", adapter)
    assert isinstance(found, requests.adapters.HTTPAdapter)
    request = requests.Request("GET", server.route(503, 200).url)
    assert found.send(request.prepare(), False, 20).status_code == 200
    with pytest.raises(ValueError, match="PreparedRequest"):
        session.send(request)


@only(REQUESTS)
async def test_a_copy_of_a_session_is_unprotected_until_it_is_protected(protected, server):
    other = copy.copy(protected().client)
    assert other.get(server.route(503, 200).url).status_code == 503
    assert protect(other, Policy(base_delay=0)).get(server.route(503, 200).url).status_code == 200


@only(REQUESTS)
async def test_a_redirect_with_a_broken_body_is_still_followed(protected, server):
    broken = reply(302, b"not gzip", Content_Encoding="gzip", Location=server.route(200).url)
    assert (await protected().get(server.route(broken).url)).status == 200


@only(REQUESTS)
@pytest.mark.parametrize(
    ("url", "host"),
    [("mock://a:b@c@[::1]:80/x@y", "::1"), ("mock://shop?a@b", "shop"), ("mock:x", "")],
)
async def test_a_name_holds_only_the_host_of_any_url(protected, events, url, host):
    session = protected(attempts=1).client
    session.mount("mock:", mock.Mock(**{"send.side_effect": requests.Timeout}))
    with pytest.raises(requests.Timeout):
        session.get(url)
    assert events[0].name == f"GET {host}"


@only(AIOHTTP)
async def test_raise_for_status_sees_only_the_last_response(protected, server):
    http = protected(client={"raise_for_status": True, "middlewares": ()})
    assert (await http.get(server.route(503, 200).url)).status == 200
    with pytest.raises(aiohttp.ClientResponseError, match="502"):
        await http.get(server.route(503, 502).url)


@only(AIOHTTP)
async def test_a_requests_own_middlewares_do_not_turn_it_off(protected, server):
    http, heard = protected(), []
    http.hook(heard.append)
    assert (await http.get(server.route(503, 200).url, middlewares=())).status == 200
    assert heard == []


@only(READERS)
async def test_the_users_own_replacement_of_send_stays(unprotected, server):
    http, heard = unprotected(), []

    def send(inner, request, **options):
        heard.append(request.method)
        return inner(request, **options)

    for _ in range(2):
        http.client.send = partial(send, http.client.send)
        protect(http.client, Policy(base_delay=0))
    await http.get((route := server.route(503)).url)
    assert (heard, route.calls) == (["GET"] * 2, 3)


async def test_a_tracer_that_patches_the_class_later_is_heard(protected, server):
    http = protected()
    cls, name = type(http.client), "_request" if http.package == "aiohttp" else "send"
    with mock.patch.object(cls, name, autospec=True, side_effect=getattr(cls, name)) as traced:
        assert (await http.get(server.route(503, 200).url)).status == 200
    assert traced.call_count == 1
    assert not traced.call_args.kwargs.get("stream")


@only(HTTPX)
async def test_send_can_still_be_mocked(protected):
    http = protected()
    with mock.patch.object(http.client, "send") as send:
        assert isinstance(send, mock.AsyncMock) == http.is_async


@only(HTTPX + AIOHTTP)
async def test_a_missing_private_hook_is_a_loud_error(unprotected, monkeypatch):
    http = unprotected()
    name = "_request" if http.package == "aiohttp" else "_send_single_request"
    monkeypatch.delattr(type(http.client), name)
    with pytest.raises(RuntimeError, match=f"{http.package} .* has no {name}.* or later"):
        protect(http.client)


@pytest.mark.parametrize("client", [requests, requests.Session, httpx.Client, None, mock.Mock()])
def test_anything_else_is_refused(client):
    with pytest.raises(TypeError, match=r"protect takes a Client .*, not "):
        protect(client)


@pytest.mark.parametrize(
    ("options", "error"),
    [
        ({"policy": {"attempts": 3}}, TypeError),
        ({"policy": Policy}, TypeError),
        ({"idempotency_key": True}, TypeError),
        ({"idempotency_key": ""}, ValueError),
        ({"idempotency_key": "Idempotency-Key: 1"}, ValueError),
    ],
)
def test_bad_arguments_are_refused(options, error):
    with pytest.raises(error, match=f"{next(iter(options))} must be"):
        protect(requests.Session(), **options)


def test_no_client_is_imported_that_the_user_has_not():
    source = (
        "import sys, anyretry; assert 'anyretry.http' not in sys.modules\n"
        "import requests, anyretry.http; anyretry.http.protect(requests.Session())\n"
        "print({'httpx', 'httpx2', 'aiohttp', 'anyio'} & set(sys.modules))"
    )
    assert python("-c", source).strip() == "set()"
