"""Statuses, hints and throttling, as any HTTP client shows them."""

import io
import json
import time
from email.utils import formatdate

import httpx
import pytest
import requests
from hypothesis import given
from hypothesis import strategies as st

from anyretry import RateLimited, is_throttled, is_transient_response, retry_after
from tests.support.faults import Reply, Scripted, error_from, judged
from tests.support.ways import HTTPError

THEN = 1_700_000_000
USED_UP = {"X-RateLimit-Remaining": "0", "Date": formatdate(THEN)}


def wrapped(cause):
    error = RuntimeError("the user's own")
    error.__cause__ = cause
    return error


def coded(**error):
    return {"error": error}


@pytest.mark.parametrize(
    ("reply", "expected"),
    [
        *[(Reply(status), "transient") for status in (408, 502, 503, 504, 520, 524, 529)],
        *[(Reply(status), "permanent") for status in (403, 409, 500, 501, 525)],
        (Reply(503, headers={"Retry-After": "1"}), "safe"),
        (Reply(503, headers={"Retry-After": "soon"}), "transient"),
        (Reply(504, headers={"Retry-After": "1"}), "transient"),
        (Reply(404, headers={"Retry-After": "1"}), "permanent"),
        (Reply(500, headers={"X-Should-Retry": "true"}), "permanent"),
        (Reply(429), "safe, throttled"),
        (Reply(429, b'{"error": not JSON'), "safe, throttled"),
        (Reply(429, coded(message="See your billing page")), "safe, throttled"),
        (Reply(429, coded(type="insufficient_quota")), "permanent"),
        (Reply(429, coded(code="BillingHardLimitReached")), "permanent"),
        (Reply(429, coded(details={"error_code": "contract_spend_limit_reached"})), "permanent"),
        (Reply(403, headers={"RETRY-AFTER": "0"}), "safe, throttled"),
        (Reply(403, headers=USED_UP), "safe, throttled"),
        (Reply(403, headers={"RateLimit": '"day";r=0'}), "safe, throttled"),
        (Reply(403, headers={"X-RateLimit-Remaining": "10"}), "permanent"),
        (Reply(403, coded(errors=[{"reason": "userRateLimitExceeded"}])), "safe, throttled"),
        (Reply(403, coded(errors=[{"reason": "dailyLimitExceeded"}])), "permanent"),
    ],
    ids=str,
)
def test_a_response_and_its_error_are_judged_alike(reply, expected):
    with Scripted(reply) as server:
        response = requests.post(server.url)
    error = error_from(response.raise_for_status)
    assert judged(error) == judged(wrapped(error)) == expected
    assert is_transient_response(response) is (expected != "permanent")
    assert is_throttled(response) is ("throttled" in expected)


def test_a_streamed_body_is_left_for_the_caller():
    body = json.dumps(coded(type="insufficient_quota")).encode()
    response = requests.Response()
    response.status_code, response.raw = 429, io.BytesIO(body)
    assert (is_throttled(response), retry_after(response)) == (True, None)
    assert response.raw.read() == body


def test_what_is_not_throttling():
    assert not is_throttled(httpx.Response(200, headers=USED_UP))
    assert not is_throttled(RateLimited("our own limit", 1))
    assert not is_throttled(ConnectionRefusedError())
    assert is_throttled(ExceptionGroup("", [TimeoutError(), HTTPError(429)]))


@pytest.mark.parametrize(
    ("headers", "seconds"),
    [
        ({"Retry-After": " 1.5 "}, 1.5),
        ({"retry-after": b"2"}, 2),
        ({"retry-after": "2, 3"}, 3),
        ({"retry-after": "9", "retry-after-ms": "250"}, 0.25),
        ({"retry-after": "9", "retry-after-ms": "soon"}, 9),
        ({"x-amz-retry-after": "1500"}, 1.5),
        ({"X-MS-Retry-After-MS": "1500"}, 1.5),
        ({"retry-after": formatdate(130), "date": formatdate(100)}, 30),
        ({"retry-after": "Sun Nov  6 08:49:37 1994"}, 0),
        ({"retry-after": "9" * 30}, 1e30),
        *[({"retry-after": junk}, None) for junk in ("soon", "-1", "nan", "inf", "", "9" * 10**6)],
        (USED_UP | {"X-RateLimit-Reset": "12"}, 12),
        (USED_UP | {"X-RateLimit-Reset": str(THEN + 12)}, 12),
        (USED_UP | {"X-RateLimit-Reset": str(THEN - 12)}, 0),
        (USED_UP | {"X-RateLimit-Reset": f"{THEN + 12}500"}, 12.5),
        (USED_UP | {"X-RateLimit-Reset": "2023-11-14T22:13:32Z"}, 12),
        (USED_UP | {"X-RateLimit-Reset": "12", "Retry-After": "3"}, 3),
        (USED_UP | {"X-RateLimit-Reset": "later"}, None),
        ({"X-RateLimit-Remaining": "1", "X-RateLimit-Reset": "12"}, None),
        ({"x-rate-limit-remaining": " 0.0", "x-rate-limit-reset": "12"}, 12),
        ({"RateLimit-Remaining": "0", "RateLimit-Reset": "12"}, 12),
        ({"RateLimit": '"second"; r=0; t=1, "hour";t=900;r=0, "day";r=5;t=8000'}, 900),
        ({"RateLimit": '"tricky;r=0;t=5";r=1;t=9'}, None),
        ({"RateLimit": '"hour";r=0;t=900', "Retry-After": "3"}, 3),
        ({"RateLimit": "Limit=10, Remaining = 0, Reset=12"}, 12),
        ({"RateLimit": "limit=10, remaining=2, reset=12"}, None),
    ],
    ids=lambda value: str(value)[-50:],
)
def test_retry_after(headers, seconds):
    error = HTTPError(429, **headers)
    assert retry_after(error) == retry_after(wrapped(error)) == seconds
    assert retry_after(httpx.Response(429, headers=headers)) == seconds
    response = requests.Response()
    response.headers.update(headers)
    assert retry_after(response) == seconds


def test_of_a_repeated_header_the_longest_counts():
    headers = [("Retry-After", "7"), ("retry-after", "2")]
    assert retry_after(httpx.Response(429, headers=headers)) == 7


def test_a_date_without_the_servers_own():
    assert 60 < retry_after(HTTPError(503, retry_after=formatdate(time.time() + 100))) <= 100


def test_the_longest_hint_in_a_group_counts():
    errors = [HTTPError(429, retry_after="2"), TimeoutError(), HTTPError(429, retry_after="4")]
    assert retry_after(ExceptionGroup("", errors)) == 4


@given(
    st.sampled_from(["retry-after", "ratelimit", "x-ratelimit-reset", "date"]),
    st.text() | st.from_regex(r"\w{3}, \d+ Jan \d+ \d+:\d+:\d+ [-+]\d+|r=0;t=\S+", fullmatch=True),
)
def test_any_header_gives_a_usable_answer(name, text):
    error = HTTPError(429, **{"x-ratelimit-remaining": "0", name: text})
    seconds = retry_after(error)
    assert seconds is None or 0 <= seconds < float("inf")
    assert judged(error) == "safe, throttled"
