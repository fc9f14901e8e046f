"""HTTP statuses and headers, wherever clients keep them."""

import math
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime
from typing import Any

from anyretry._classify.verdict import NO_EFFECT, PERMANENT, TRANSIENT, Verdict
from anyretry._errors import Rejected, underlying

_TRANSIENT_STATUSES = frozenset({408, 502, 503, 504, 520, 521, 522, 523, 524, 529})
_LONGEST_HEADER = 400


def read(source: object, name: str) -> Any:
    """Read an attribute that may be missing, or a property that raises."""
    try:
        return getattr(source, name, None)
    except Exception:
        return None


def _holders(source: object) -> tuple[Any, ...]:
    """List the objects that may have the status and headers: the error, and its response."""
    response = read(source, "response")
    if response is None:  # Not a truth test: a failed requests.Response is false.
        response = read(source, "resp")
    return (source,) if response is None else (source, response)


def status_of(source: object) -> int | None:
    """Find the HTTP status of an error or a response."""
    try:
        for status in _candidates(source):
            if isinstance(status, int) and 100 <= status <= 599:
                return int(status)
    except Exception:
        pass
    return None


def _candidates(source: object) -> list[object]:
    found = []
    for holder in _holders(source):
        if type(holder) is dict and "ResponseMetadata" in holder:  # botocore
            found.append(holder["ResponseMetadata"].get("HTTPStatusCode"))
        for name in ("status_code", "status", "http_status"):
            if isinstance(status := read(holder, name), int):
                found.append(status)
                break
    # `code` is taken only as stored: as a property it is often deprecated, and warns.
    found.append(getattr(source, "__dict__", {}).get("code") or getattr(type(source), "code", None))
    return found


def by_status(source: object) -> Verdict | None:
    status = status_of(source)
    # An error that carries a successful response is about something else.
    if status is None or status < 400:
        return None
    if says_too_fast(source) or (status == 503 and _asked_for(source) is not None):
        return NO_EFFECT
    return TRANSIENT if status in _TRANSIENT_STATUSES else PERMANENT


def says_too_fast(source: object) -> bool:
    status = status_of(source)
    if status == 403:
        used_up = _number(header(source, "x-ratelimit-remaining")) == 0
        return used_up or header(source, "retry-after") is not None
    return status == 429


def header(source: object, name: str) -> str | None:
    """Find a header, by its lower-case name, in an error or a response."""
    for holder in _holders(source):
        headers = read(holder, "headers")
        if headers is None and isinstance(holder, dict):  # botocore, or httplib2
            headers = holder.get("ResponseMetadata", {}).get("HTTPHeaders", holder)
        if type(headers) is dict:
            headers = {str(key).lower(): value for key, value in headers.items()}
        value = headers.get(name) if hasattr(headers, "get") else None
        if isinstance(value, bytes):
            value = value.decode("latin-1")
        if isinstance(value, str | int | float):
            return str(value)
    return None


def is_transient_response(response: object) -> bool:
    """Tell whether a returned response is worth another try, by its status and headers.

    For ``retry_on_result``, with clients that do not raise on a bad status.
    """
    return bool(by_status(response))


def retry_after(error_or_response: object) -> float | None:
    """Give the seconds that the server asked us to wait, or ``None``.

    Reads ``retry-after-ms``, ``x-amz-retry-after`` and ``Retry-After`` (a number or a date), from
    the object itself, its causes, or a group's members. Of several, the longest counts.
    """
    source = error_or_response
    try:
        if getattr(source, "__cause__", None) is None and type(source) is not ExceptionGroup:
            return _hint_in(source)  # The usual case, which is worth keeping quick.
        hints = [hint for hint in map(_hint_in, underlying(source)) if hint is not None]
        return max(hints, default=None)
    except Exception:
        return None


def _hint_in(source: Any) -> float | None:
    if hasattr(source, "response") or hasattr(source, "headers") or hasattr(source, "resp"):
        return _asked_for(source)
    return source.retry_after if issubclass(type(source), Rejected) else None


def _asked_for(source: object) -> float | None:
    for name in ("retry-after-ms", "x-amz-retry-after"):
        if (milliseconds := _number(header(source, name))) is not None:
            return milliseconds / 1000
    text = header(source, "retry-after")
    if (seconds := _number(text)) is not None or (until := _date(text)) is None:
        return seconds
    # Measured against the server's own clock where it is given, since ours may be off.
    now = _date(header(source, "date")) or datetime.now(UTC)
    return max((until - now).total_seconds(), 0.0)


def _number(text: str | None) -> float | None:
    if text is None or len(text) > _LONGEST_HEADER:
        return None
    try:
        value = float(text)
    except ValueError:
        return None
    return value if 0 <= value < math.inf else None


def _date(text: str | None) -> datetime | None:
    if text is None or len(text) > _LONGEST_HEADER:
        return None
    try:
        moment = parsedate_to_datetime(text)
    except (ValueError, OverflowError):
        return None
    return moment if moment.tzinfo else moment.replace(tzinfo=UTC)
