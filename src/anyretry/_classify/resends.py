"""Whether a client sent an earlier request, by a redirect or its own retry, before this error.

A POST that was processed and then redirected to a dead port ends in a plain "connection refused".
Few clients record that on the error, but their frames in its traceback still show it.
"""

from collections.abc import Callable, Mapping
from traceback import walk_tb
from typing import Any

from anyretry._classify.http import header, read

# By package and function: do the frame's local variables show an earlier request?
_SIGNS: dict[tuple[str, str], Callable[[Mapping[str, Any]], object]] = {
    ("aiohttp", "_request"): lambda local: local.get("history"),
    ("botocore", "_send_request"): lambda local: local.get("attempts", 1) > 1,
    ("httpx", "_send_handling_redirects"): lambda local: local.get("history"),
    ("httpx2", "_send_handling_redirects"): lambda local: local.get("history"),
    ("redis", "call_with_retry"): lambda local: local.get("failures", 0) > 1,
    ("requests", "resolve_redirects"): lambda local: True,
    ("urllib", "http_error_302"): lambda local: True,
    ("urllib3", "urlopen"): lambda local: read(local.get("retries"), "history"),
}


def follows_another_request(error: BaseException) -> bool:
    response = read(error, "response")
    if type(response) is dict and response.get("ResponseMetadata", {}).get("RetryAttempts"):
        return True
    if read(response, "history") or read(error, "history"):
        return True
    if header(read(error, "request"), "x-stainless-retry-count") not in (None, "0"):  # LLM SDKs
        return True
    for frame, _ in walk_tb(error.__traceback__):
        package = frame.f_globals.get("__name__", "").partition(".")[0]
        sign = _SIGNS.get((package, frame.f_code.co_name))
        if sign and sign(frame.f_locals):
            return True
    return False
