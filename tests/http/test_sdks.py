"""An SDK that is given a protected client."""

import json

import openai
import pytest

from anyretry import AdaptiveRate, Policy, RateLimited, is_transient, retrying
from anyretry.http import protect
from anyretry.testing import virtual_time
from tests.http.clients import HTTPX, only, result
from tests.http.server import cut, reply
from tests.support.ways import HTTPError

HTTPX2 = [kind for kind in HTTPX if kind.startswith("httpx2")]
ANSWER = {"choices": [{"index": 0, "message": {"role": "assistant", "content": "Hello"}}]}
OK = reply(200, json.dumps(ANSWER).encode(), Content_Type="application/json")


@pytest.fixture
def ask(server, unprotected):
    """Give a function that asks a scripted server through the SDK, and gives its answer."""

    async def through_sdk(policy, route):
        http = unprotected()
        server.routes[f"{route.url.removeprefix(server.url)}/chat/completions"] = route
        sdk = (openai.AsyncOpenAI if http.is_async else openai.OpenAI)(
            base_url=route.url,
            api_key="dummy",
            max_retries=0,
            http_client=protect(http.client, policy),
        )
        answer = await result(sdk.chat.completions.create(model="model", messages=[]))
        return answer.choices[0].message.content

    return through_sdk


@only(HTTPX2)
async def test_openai_recovers_as_the_manual_advises(ask, server):
    policy = Policy(attempts=5, base_delay=0, idempotent=True, retry_on=(is_transient, 500))
    assert await ask(policy, server.route(429, 500, 502, cut, OK)) == "Hello"


@only(HTTPX2)
async def test_the_sdk_is_seen_only_as_http(ask, server):
    for status in 500, 502:
        with pytest.raises(openai.InternalServerError):
            await ask(Policy(base_delay=0), route := server.route(status, OK))
        assert route.calls == 1


@only(HTTPX2)
async def test_openai_shares_an_adaptive_rate_with_a_function(ask, server):
    with virtual_time() as clock:
        policy = Policy(attempts=1, guards=[rate := AdaptiveRate(max_wait=10)])

        @retrying(policy)
        def work(error=None):
            if error:
                raise error

        # What the SDK is told holds the function back.
        with pytest.raises(openai.RateLimitError):
            await ask(policy, server.route(reply(429, Retry_After=50)))
        with pytest.raises(RateLimited):
            work()
        clock.advance(51)
        assert await ask(policy, server.route(OK)) == "Hello"

        # And the other way round.
        rate.reset()
        with pytest.raises(HTTPError):
            work(HTTPError(429, Retry_After="50"))
        with pytest.raises((RateLimited, openai.APIConnectionError)) as raised:
            await ask(policy, route := server.route(OK))
        assert isinstance(raised.value.__cause__ or raised.value, RateLimited)
        assert route.calls == 0
