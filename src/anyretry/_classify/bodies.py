"""The codes in the JSON body of a failed reply. Messages are prose, and are never searched."""

import re
from typing import Any

from anyretry._classify.hints import number

_LONGEST = 65_536
# Where SDKs keep a parsed body, and where clients keep one that has arrived. Their public
# properties would read from the network, and use up a stream that the caller may want.
_PLACES = ("body", "details", "_content", "_body", "content")
_CODE_FIELDS = ("type", "code", "error_code", "status", "reason")

_UNPAID = r"billing|insufficient(quota|credit|balance|funds)|creditbalance|(spend|usage)limit"
_TOO_FAST = r"ratelimit|toomanyrequests|throttl|slowdown|resourceexhausted"


def body_of(holders: tuple[Any, ...]) -> dict[str, Any]:
    """Give the error object in a body that is already in memory, or an empty one."""
    for holder in holders:
        stored = getattr(holder, "__dict__", {})
        for place in _PLACES:
            if place in stored and (body := _parsed(stored[place])) is not None:
                inner = body.get("error")
                return inner if type(inner) is dict else body
    return {}


def _parsed(body: object) -> dict[str, Any] | None:
    if type(body) is bytes and len(body) <= _LONGEST and b'"error"' in body:
        import json  # Most programs never get here.

        try:
            body = json.loads(body)
        except (ValueError, RecursionError):
            return None
    if type(body) is list and body:  # Google's streaming calls
        body = body[0]
    return body if type(body) is dict else None


def codes_in(body: dict[str, Any]) -> list[str]:
    """List a body's codes in one spelling: "rate_limit" and "rateLimit" are both "ratelimit"."""
    if not body:
        return []
    parts = [body, body.get("details"), *_members(body, "errors"), *_members(body, "details")]
    return [
        re.sub(r"[\W_]", "", str(code).lower())
        for part in parts
        if type(part) is dict
        for code in map(part.get, _CODE_FIELDS)
        if isinstance(code, str | int)
    ]


def any_says(codes: list[str], pattern: str) -> bool:
    return bool(codes) and re.search(pattern, " ".join(codes)) is not None


def says_unpaid(codes: list[str]) -> bool:
    """Tell a quota that lasts until somebody pays from one that is renewed by the minute."""
    return any_says(codes, _UNPAID)


def says_too_fast(codes: list[str]) -> bool:
    return any_says(codes, _TOO_FAST)


def retry_info(details: object) -> float | None:
    """Read Google's `RetryInfo` from an error's details, as JSON or as protobuf messages."""
    for detail in details if type(details) is list else ():
        if type(detail) is dict and str(detail.get("@type")).endswith("google.rpc.RetryInfo"):
            delay = detail.get("retryDelay", detail.get("retry_delay"))
            return number(delay.removesuffix("s")) if isinstance(delay, str) else None
        if type(detail).__name__ == "RetryInfo" and detail.HasField("retry_delay"):
            return number(str(detail.retry_delay.ToNanoseconds() / 1e9))
    return None


def _members(body: dict[str, Any], name: str) -> list[object]:
    members = body.get(name)
    return members if type(members) is list else []
