"""The headers in which a server says how long to wait."""

import math
import re
import time
from collections.abc import Callable
from typing import TypeAlias

Headers: TypeAlias = Callable[[str], str | None]

_IN_MILLISECONDS = ("retry-after-ms", "x-ms-retry-after-ms", "x-amz-retry-after")
_QUOTAS = [
    (f"{prefix}-remaining", f"{prefix}-reset")
    for prefix in ("x-ratelimit", "x-rate-limit", "ratelimit")
]
_UNIX_TIMES_START = 1e8  # As a date that is 1973, and as a wait it is three years.


def asked_wait(headers: Headers) -> float | None:
    """Read `Retry-After`, or one of its more exact relatives."""
    for name in _IN_MILLISECONDS:
        if (text := headers(name)) and (milliseconds := number(text)) is not None:
            return milliseconds / 1000
    return retry_after_wait(headers)


def retry_after_wait(headers: Headers) -> float | None:
    if (text := headers("retry-after")) is None:
        return None
    seconds = number(text)
    return _until(_date(text), headers) if seconds is None else seconds


def is_used_up(headers: Headers) -> bool:
    return bool(_resets(headers))


def quota_wait(headers: Headers) -> float | None:
    """Give the time until every quota that is used up has been renewed."""
    waits = [wait for wait in _resets(headers) if wait is not None]
    return max(waits) if waits else None


def _resets(headers: Headers) -> list[float | None]:
    """List, for each quota that is used up, the seconds until its reset if they are known."""
    found = []
    for remaining, reset in _QUOTAS:
        if (text := headers(remaining)) and number(text) == 0:
            found.append(_reset(headers(reset), headers))
    if text := headers("ratelimit"):
        text = re.sub(r'"(?:[^"\\]|\\.)*"', "", text.lower())  # A policy's name could say anything.
        # Draft 7 has one quota, with commas between its fields. Later ones have a list of quotas.
        for quota in [text] if "remaining" in text else text.split(","):
            fields = dict(re.findall(r"(\w+)\s*=\s*([^;,]*)", quota))
            if number(fields.get("r") or fields.get("remaining")) == 0:
                found.append(number(fields.get("t") or fields.get("reset")))
    return found


def _reset(text: str | None, headers: Headers) -> float | None:
    value = number(text)
    if value is None:
        return _until(_date(text), headers)
    if value < _UNIX_TIMES_START:
        return value
    in_milliseconds = value >= _UNIX_TIMES_START * 1000
    return _until(value / 1000 if in_milliseconds else value, headers)


def _until(moment: float | None, headers: Headers) -> float | None:
    if moment is None:
        return None
    # Measured against the server's own clock where it is given, since ours may be off.
    now = _date(headers("date"))
    return max(moment - (time.time() if now is None else now), 0.0)


def number(text: str | None) -> float | None:
    """Read a number that is 0 or more. Clients join a repeated header with ", "."""
    if text is None:
        return None
    greatest = 0.0
    for part in text.split(", "):
        try:
            value = float(part)
        except ValueError:
            return None
        if not 0 <= value < math.inf:
            return None
        greatest = value if value > greatest else greatest
    return greatest


def _date(text: str | None) -> float | None:
    """Read an HTTP or ISO 8601 date, as a Unix time."""
    if text is None:
        return None
    from datetime import UTC, datetime  # These are slow to import, and seldom needed.
    from email.utils import parsedate_to_datetime

    for parse in (parsedate_to_datetime, datetime.fromisoformat):
        try:
            moment = parse(text)
            return (moment if moment.tzinfo else moment.replace(tzinfo=UTC)).timestamp()
        except (ValueError, OverflowError):
            continue
    return None
