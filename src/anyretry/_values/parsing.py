"""Values as people type them, in any case and with any spaces around them.

The errors say what was expected. It is for the caller to add the name of the setting.
"""

import re

_NO_LIMIT = ("none", "null", "unlimited")
SWITCHES = dict.fromkeys(("true", "yes", "on", "1"), True) | dict.fromkeys(
    ("false", "no", "off", "0"), False
)

LONGEST_TEXT = 200
_UNITS = {
    unit: seconds
    for seconds, units in {
        1e-6: "us µs μs usec microsecond microseconds",
        0.001: "ms msec msecs millis millisecond milliseconds",
        1: "s sec secs second seconds",
        60: "m min mins minute minutes",
        3600: "h hr hrs hour hours",
        86400: "d day days",
    }.items()
    for unit in units.split()
}
_DIGITS = r"(?:\d+(?:\.\d*)?|\.\d+)(?:e[-+]?\d+)?"
_NUMBER = rf"[-+]?{_DIGITS}"
_TERM = rf"({_DIGITS})\s*([a-zµμ]+)\s*"


def is_no_limit(text: str) -> bool:
    return _plain(text) in _NO_LIMIT


def count(text: str) -> int | None:
    """Read a whole number, or None for no limit."""
    if is_no_limit(text):
        return None
    if not re.fullmatch(r"[-+]?\d+", _plain(text)):
        raise _expected("a whole number or 'unlimited'", text)
    return int(text)


def number(text: str) -> float:
    if not re.fullmatch(_NUMBER, _plain(text)):
        raise _expected("a number such as 1.5", text)
    return float(text)


def switch(text: str) -> bool:
    if _plain(text) not in SWITCHES:
        raise _expected("true or false", text)
    return SWITCHES[_plain(text)]


def duration(text: str) -> float:
    """Read seconds from a bare number, or from numbers with units, the largest unit first."""
    plain = _plain(text)
    if re.fullmatch(_NUMBER, plain):
        return float(plain)
    if re.fullmatch(rf"[-+]?(?>{_TERM})+", plain):
        amounts, words = zip(*re.findall(_TERM, plain), strict=True)
        units = [_UNITS.get(word, 0) for word in words]
        # "1m30m" is a slip of the finger, whose sum nobody meant.
        if all(units) and units == sorted(set(units), reverse=True):
            total = sum(float(amount) * unit for amount, unit in zip(amounts, units, strict=True))
            return round(-total if plain.startswith("-") else total, 9)
    raise _expected("a duration such as 250ms, 1.5s, 2m or 1h30m", text)


def time_limit(text: str) -> float | None:
    """Read a duration, or None for no limit."""
    return None if is_no_limit(text) else duration(text)


def _plain(text: str) -> str:
    return text.strip().lower() if len(text) <= LONGEST_TEXT else ""


def _expected(what: str, text: str) -> ValueError:
    return ValueError(f"expected {what}, not {text[:LONGEST_TEXT]!r}")
