"""Checks for settings. Each returns the clean value, or raises an error that names the setting."""

import math
from collections.abc import Callable, Iterable
from datetime import timedelta
from numbers import Integral, Real
from typing import Any, TypeAlias, TypeVar

from anyretry._values import parsing
from anyretry._values.callables import Kind, kind_of

T = TypeVar("T")
Duration: TypeAlias = float | timedelta | str

LONGEST_NAME = 200


def _is_number(value: object) -> bool:
    return isinstance(value, (float, int, Real)) and not isinstance(value, bool)


def number(name: str, value: Any, *, zero: bool = True, infinite: bool = False) -> float:
    if not _is_number(value):
        raise TypeError(f"{name} must be a number, not {value!r}")
    if not (value >= 0 if zero else value > 0):  # Put this way round, NaN fails too.
        raise ValueError(f"{name} must be {'0 or more' if zero else 'more than 0'}, not {value!r}")
    if value > 1e300:
        if not infinite:
            raise ValueError(f"{name} must be finite")
        return math.inf
    return float(value)


def share(name: str, value: Any, *, zero: bool = True) -> float:
    if (part := number(name, value, zero=zero)) > 1:
        raise ValueError(f"{name} must be at most 1 (0.5 is 50%), not {value!r}")
    return part


def seconds(name: str, value: Any, *, zero: bool = True, infinite: bool = False) -> float:
    if isinstance(value, timedelta):
        value = value.total_seconds()
    elif isinstance(value, str):
        try:
            value = parsing.duration(value)
        except ValueError as error:
            raise ValueError(f"{name}: {error}") from None
    elif not _is_number(value):
        raise TypeError(
            f"{name} must be a number of seconds, a timedelta or text such as '2s', not {value!r}"
        )
    return number(name, value, zero=zero, infinite=infinite)


def time_limit(name: str, value: Any) -> float | None:
    """Check a duration for which None means no limit."""
    if value is None or (isinstance(value, str) and parsing.is_no_limit(value)):
        return None
    return seconds(name, value, infinite=True)


def count(name: str, value: Any, *, least: float = 1) -> int:
    if isinstance(value, bool) or not isinstance(value, int | Integral):
        raise TypeError(f"{name} must be a whole number, not {value!r}")
    if int(value) < least:
        raise ValueError(f"{name} must be {least} or more, not {value!r}")
    return int(value)


def switch(name: str, value: Any) -> bool:
    if not isinstance(value, bool):
        raise TypeError(f"{name} must be True or False, not {value!r}")
    return value


def choice(name: str, value: Any, choices: Iterable[str]) -> Any:
    if isinstance(value, str) and (word := value.strip().lower()) in choices:
        return word
    error = ValueError if isinstance(value, str) else TypeError
    raise error(f"{name} must be one of {', '.join(map(repr, choices))}, not {value!r}")


def label(name: str, value: Any) -> str | None:
    if value is None:
        return None
    if not isinstance(value, str):
        raise TypeError(f"{name} must be a string, not {value!r}")
    if not 0 < len(value) <= LONGEST_NAME:
        raise ValueError(f"{name} must have 1 to {LONGEST_NAME} characters, not {len(value)}")
    return value


def instance(name: str, value: Any, cls: type[T], example: str) -> T | None:
    if value is not None and not isinstance(value, cls):
        # The type alone, since a URL given as a store may hold a password.
        got = f"the class {value.__name__}" if isinstance(value, type) else type(value).__name__
        raise TypeError(f"{name} must be an object such as {example}, not {got}")
    return value


def function(name: str, value: Any, *, may_be_async: bool = False) -> Callable[..., Any]:
    if not callable(value):
        raise TypeError(f"{name} must be a function, not {value!r}")
    kind = kind_of(value)
    if kind is not Kind.PLAIN and not (may_be_async and kind is Kind.ASYNC):
        raise TypeError(f"{name} must be a plain `def` function, not {kind.value}")
    return value  # type: ignore[no-any-return]


def nearest(word: str, known: Iterable[str]) -> str:
    """Word a suggestion for a name that is not known."""
    from difflib import get_close_matches  # Slow to import, and only mistakes need it.

    if close := get_close_matches(word[:LONGEST_NAME], list(known), n=1, cutoff=0.5):
        return f"did you mean {close[0]}?"
    return f"the settings are {', '.join(known)}"
