"""Settings as people type them in a shell, a `.env` file or TOML."""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, NamedTuple, TypeVar

from anyretry._retry.settings import Settings, check_setting
from anyretry._values.checks import nearest

S = TypeVar("S", bound=Settings)

_LONGEST = 200
_NO_LIMIT = ("none", "null", "unlimited")
_SWITCH = dict.fromkeys(("true", "yes", "on", "1"), True) | dict.fromkeys(
    ("false", "no", "off", "0"), False
)
_UNITS = {
    unit: seconds
    for seconds, units in {
        0.001: "ms msec millisecond milliseconds",
        1: "s sec secs second seconds",
        60: "m min mins minute minutes",
        3600: "h hr hrs hour hours",
    }.items()
    for unit in units.split()
}
_NUMBER = r"[-+]?(?:\d+\.?\d*|\.\d+)(?:e[-+]?\d+)?"


class Entry(NamedTuple):
    source: str  # The key as it was written, for messages.
    setting: str
    value: Any


def mapping_entries(mapping: Mapping[str, Any]) -> Iterator[Entry]:
    if not isinstance(mapping, Mapping):
        raise TypeError(f"from_mapping takes a mapping, not a {type(mapping).__name__}")
    return (Entry(str(key), _plain(str(key)), value) for key, value in mapping.items())


def prefixed_entries(variables: Mapping[str, str], prefix: str) -> Iterator[Entry]:
    if not isinstance(prefix, str) or not (stem := _plain(prefix).removesuffix("_")):
        raise ValueError(f"from_env needs a prefix, such as 'DB_RETRY', not {prefix!r}")
    for entry in mapping_entries(variables):
        if entry.setting.startswith(f"{stem}_"):
            yield entry._replace(setting=entry.setting[len(stem) + 1 :])


def build(cls: type[S], entries: Iterable[Entry], defaults: Mapping[str, Any]) -> S:
    read: dict[str, Entry] = {}
    for source, setting, raw in entries:
        try:
            if setting not in _PARSERS:
                raise ValueError(f"no such setting can be read; {nearest(setting, _PARSERS)}")
            if (raw := _tidy(raw, has_comments=setting != "name")) is None:
                continue
            value = check_setting(setting, _PARSERS[setting](raw) if isinstance(raw, str) else raw)
        except (TypeError, ValueError) as error:
            where = "" if str(error).startswith(f"{source} ") else f"{source[:_LONGEST]}: "
            raise type(error)(f"{where}{error}") from None
        first = read.setdefault(setting, Entry(source, setting, value))
        if first.value != value:
            raise ValueError(f"{first.source} and {source} disagree; keep one")
    try:
        return cls(**{**defaults, **{setting: entry.value for setting, entry in read.items()}})
    except ValueError as error:  # Settings that are fine apart, but not together.
        if sources := [entry.source for setting, entry in read.items() if setting in str(error)]:
            raise ValueError(f"{' and '.join(sources)}: {error}") from None
        raise


def _plain(key: str) -> str:
    return key.strip().lower().replace("-", "_")


def _tidy(value: object, *, has_comments: bool) -> object:
    """Strip spaces, and the quotes and comments that `docker --env-file` leaves on."""
    if isinstance(value, float) and value.is_integer():  # Some JSON writers give 5.0 for 5.
        return int(value)
    if not isinstance(value, str):
        return value
    if len(value) > _LONGEST:
        raise ValueError(f"the value is longer than {_LONGEST} characters")
    if has_comments:
        value = value.partition("#")[0]
    return value.strip().strip("'\"").strip() or None


def _count(text: str) -> int | None:
    if text.lower() in _NO_LIMIT:
        return None
    if not re.fullmatch(r"[-+]?\d+", text):
        raise ValueError(f"expected a whole number or 'unlimited', not {text!r}")
    return int(text)


def _number(text: str) -> float:
    if not re.fullmatch(_NUMBER, text.lower()):
        raise ValueError(f"expected a number such as 1.5, not {text!r}")
    return float(text)


def _duration(text: str) -> float:
    match = re.fullmatch(rf"({_NUMBER})\s*([a-z]*)", text.lower())
    if match is None or (unit := _UNITS.get(match[2] or "s")) is None:
        raise ValueError(f"expected a duration such as 250ms, 1.5s, 2m or 1h, not {text!r}")
    return round(float(match[1]) * unit, 9)


def _limit(text: str) -> float | None:
    return None if text.lower() in _NO_LIMIT else _duration(text)


def _switch(text: str) -> bool:
    if text.lower() not in _SWITCH:
        raise ValueError(f"expected true or false, not {text!r}")
    return _SWITCH[text.lower()]


_PARSERS: dict[str, Callable[[str], object]] = {
    "attempts": _count,
    "base_delay": _duration,
    "max_delay": _duration,
    "max_hint": _limit,
    "multiplier": _number,
    "jitter": lambda text: _SWITCH.get(text.lower(), text),
    "max_time": _limit,
    "idempotent": _switch,
    "allow_spent_arguments": _switch,
    "name": str,
}
