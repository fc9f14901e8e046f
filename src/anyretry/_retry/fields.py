"""The table of a policy's settings: each one's default, its check, and how to read it as text."""

import logging
from collections.abc import Callable, Collection
from functools import partial
from typing import Any, Literal, NamedTuple, TypeAlias, get_args

from anyretry._admission.guard import Guard
from anyretry._admission.stateful import show
from anyretry._classify.http import retry_after
from anyretry._classify.judge import is_transient
from anyretry._guards.budget import RetryBudget
from anyretry._retry.peers import advice_for
from anyretry._scopes.token import CancelToken
from anyretry._values import checks, parsing
from anyretry._values.hooks import hook
from anyretry._waiting import clock

Check: TypeAlias = Callable[[str, Any], Any]
Jitter: TypeAlias = Literal["full", "equal", "decorrelated", "none"]


class Field(NamedTuple):
    default: Any
    check: Check
    parse: Callable[[str], object] | None = None  # Without one, configuration cannot set it.


def check_setting(name: str, value: Any, known: Collection[str] | None = None) -> Any:
    if name not in FIELDS:
        raise TypeError(f"there is no setting called {name}; {advice_for(name, known or FIELDS)}")
    return FIELDS[name].check(name, value)


def _optional(check: Check) -> Check:
    return lambda name, value: None if value is None else check(name, value)


def _hook(*takes: str, may_be_async: bool = False) -> Check:
    return _optional(partial(hook, takes=takes, may_be_async=may_be_async))


def _observer(name: str, value: Any) -> Any:
    if isinstance(value, logging.Logger | logging.LoggerAdapter):
        raise TypeError(f"{name} takes a function; write {name}=log_to(logger)")
    return hook(name, value, ["event"])


def _multiplier(name: str, value: Any) -> float:
    if (number := checks.number(name, value)) < 1:
        raise ValueError(f"{name} must be 1 or more (1 gives a fixed delay), not {value!r}")
    return number


def _jitter(name: str, value: Any) -> Any:
    if isinstance(value, str):
        if (word := value.strip().lower()) in get_args(Jitter):
            return word
        try:
            value = parsing.SWITCHES[word] if word in parsing.SWITCHES else parsing.duration(value)
        except ValueError:
            raise ValueError(_NO_SUCH_JITTER.format(name, value)) from None
    if isinstance(value, bool):
        return "full" if value else "none"
    try:
        return checks.seconds(name, value)
    except TypeError:
        raise TypeError(_NO_SUCH_JITTER.format(name, value)) from None


_NO_SUCH_JITTER = (
    "{} must be one of 'full', 'equal', 'decorrelated', 'none', "
    "or a duration to add, such as '1s', not {!r}"
)


def _tuple_if_list(name: str, value: Any) -> Any:
    return tuple(value) if isinstance(value, list) else value


def _guards(name: str, value: Any) -> tuple[Guard, ...]:
    if not isinstance(value, list | tuple):
        raise TypeError(f"{name} must be a list, such as {name}=[CircuitBreaker()]")
    for guard in value:
        if isinstance(guard, RetryBudget):
            raise TypeError(f"give a RetryBudget as budget=, not in {name}")
        if not isinstance(guard, Guard):
            raise TypeError(f"{name} takes objects such as CircuitBreaker(), not {show(guard)}")
    if len(set(value)) < len(value):
        raise ValueError(f"{name} lists one guard twice, which would count each call twice")
    return tuple(value)


FIELDS = {
    "attempts": Field(3, _optional(checks.count), parsing.count),
    "base_delay": Field(0.2, checks.seconds, parsing.duration),
    "min_delay": Field(0.0, checks.seconds, parsing.duration),
    "max_delay": Field(5.0, checks.time_limit, parsing.time_limit),
    "max_hint": Field(60.0, checks.time_limit, parsing.time_limit),
    "multiplier": Field(2.0, _multiplier, parsing.number),
    "jitter": Field("full", _jitter, str),
    "backoff": Field(None, _hook("attempt")),
    # These two are checked as they are put to use.
    "retry_on": Field(is_transient, _tuple_if_list),
    "rules": Field((), _tuple_if_list),
    "retry_on_result": Field(None, _hook("result")),
    "delay_hint": Field(retry_after, _hook("error_or_result")),
    "cancel": Field(None, partial(checks.instance, cls=CancelToken, example="CancelToken()")),
    "max_time": Field(None, checks.time_limit, parsing.time_limit),
    "before_retry": Field(None, _hook("event", may_be_async=True)),
    "on_event": Field(None, _optional(_observer)),
    "idempotent": Field(False, checks.switch, parsing.switch),
    "allow_spent_arguments": Field(False, checks.switch, parsing.switch),
    "budget": Field(None, partial(checks.instance, cls=RetryBudget, example="RetryBudget()")),
    "guards": Field((), _guards),
    "rng": Field(None, _hook()),
    "clock": Field(None, _optional(lambda name, value: clock.resolve(value))),
    "name": Field(None, checks.label, str),
}
DEFAULTS = {name: field.default for name, field in FIELDS.items()}
