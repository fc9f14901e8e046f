"""A policy's settings: their types, their defaults and their checks."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, fields
from datetime import timedelta
from functools import partial
from typing import TYPE_CHECKING, Any, ClassVar, Literal, Self, TypeAlias, TypedDict, Unpack

from anyretry._admission.guard import Guard
from anyretry._admission.outcome import LONGEST_PAUSE, is_judged_result
from anyretry._admission.plan import Plan
from anyretry._admission.stateful import show
from anyretry._classify.http import retry_after
from anyretry._classify.judge import is_transient
from anyretry._classify.matcher import Conditions, Matcher
from anyretry._errors import Rejected
from anyretry._events.listeners import Observer
from anyretry._guards.budget import RetryBudget
from anyretry._scopes.token import CancelToken
from anyretry._values import checks
from anyretry._values.checks import Duration
from anyretry._waiting import clock
from anyretry._waiting.clock import Clock
from anyretry._waiting.sleeping import FOREVER

Jitter: TypeAlias = Literal["full", "equal", "decorrelated", "none"]
JITTERS = ("full", "equal", "decorrelated", "none")


class Options(TypedDict, total=False):
    """The settings as callers write them."""

    attempts: int | None
    base_delay: Duration
    max_delay: Duration
    max_hint: Duration | None
    multiplier: float
    jitter: Jitter | bool
    backoff: Callable[[int], Duration] | None
    retry_on: Conditions
    retry_on_result: Callable[[Any], object] | None
    delay_hint: Callable[[Any], Duration | None] | None
    cancel: CancelToken | None
    max_time: Duration | None
    before_retry: Observer | None
    on_event: Observer | None
    idempotent: bool
    allow_spent_arguments: bool
    budget: RetryBudget | None
    guards: Sequence[Guard]
    rng: Callable[[], float] | None
    clock: Clock | None
    name: str | None


@dataclass(frozen=True, init=False, repr=False)
class Settings:
    """The settings as they read back."""

    attempts: int | None = 3
    base_delay: float = 0.2
    max_delay: float = 5.0
    max_hint: float = 60.0
    multiplier: float = 2.0
    jitter: Jitter = "full"
    backoff: Callable[[int], Duration] | None = None
    retry_on: Conditions = is_transient
    retry_on_result: Callable[[Any], object] | None = None
    delay_hint: Callable[[Any], Duration | None] | None = retry_after
    cancel: CancelToken | None = None
    max_time: float | None = None
    before_retry: Observer | None = None
    on_event: Observer | None = None
    idempotent: bool = False
    allow_spent_arguments: bool = False
    budget: RetryBudget | None = None
    guards: tuple[Guard, ...] = ()
    rng: Callable[[], float] | None = None
    clock: Clock | None = None
    name: str | None = None

    if TYPE_CHECKING:  # Worked out from the above, and not fields.
        _given: ClassVar[dict[str, Any]]
        _retry_on: ClassVar[Matcher]
        _clock: ClassVar[Clock]
        _needs_run: ClassVar[bool]
        _longest_sleep: ClassVar[float]
        _is_unwanted: ClassVar[Any]  # `retry_on_result`, or what stands in for it.
        _plans: ClassVar[dict[bool, Plan]]

    def __init__(self, **settings: Unpack[Options]) -> None:
        self._assign({}, settings, None)

    def replace(self, **settings: Unpack[Options]) -> Self:
        """Return a copy with these settings changed."""
        copy = object.__new__(type(self))
        copy._assign(self._given, settings, None if "retry_on" in settings else self._retry_on)
        return copy

    def _assign(self, checked: dict[str, Any], new: Options, retry_on: Matcher | None) -> None:
        given = checked | {name: check_setting(name, value) for name, value in new.items()}
        values = _DEFAULTS | given
        if "base_delay" not in given:
            values["base_delay"] = min(values["base_delay"], values["max_delay"])
        longest_sleep = math.inf
        if "max_hint" not in given and given.get("max_delay") is not None:
            longest_sleep = values["max_hint"] = values["max_delay"]
        _check_together(values)
        is_unwanted = values["retry_on_result"]
        vars(self).update(
            values,
            _given=given,
            _retry_on=retry_on or Matcher("retry_on", values["retry_on"]),
            _clock=clock.resolve(values["clock"]),
            _needs_run=values["cancel"] is not None or values["max_time"] is not None,
            _longest_sleep=longest_sleep,
            _is_unwanted=is_judged_result if is_unwanted and values["guards"] else is_unwanted,
            _plans={},
        )

    def _plan(self, is_async: bool) -> Plan:
        if (plan := self._plans.get(is_async)) is None:
            checks_results = self.retry_on_result is not None
            plan = self._plans[is_async] = Plan(self.guards, is_async, checks_results)
        return plan

    def _hint_in(self, outcome: Any) -> float:
        """Give the seconds that a server or a guard asked us to wait."""
        if self.delay_hint is None:
            return 0.0
        hint = (
            outcome.retry_after if issubclass(type(outcome), Rejected) else self.delay_hint(outcome)
        )
        if hint is None:
            return 0.0
        if isinstance(hint, timedelta):
            hint = hint.total_seconds()
        if isinstance(hint, int | float) and not hint > 0:  # A time that has passed, or NaN.
            return 0.0
        return checks.seconds("delay_hint's result", hint, infinite=True)

    def _pause_for(self, outcome: object, is_retryable: bool) -> float:
        """Give the seconds for which a throttled call should pause its limits."""
        # A user's `delay_hint` expects only what the policy retries.
        is_ours = is_retryable or self.delay_hint is None
        hint = self._hint_in(outcome) if is_ours else retry_after(outcome) or 0.0
        return min(hint, self.max_hint if "max_hint" in self._given else LONGEST_PAUSE, FOREVER)

    def __repr__(self) -> str:
        given = (f"{name}={show(value)}" for name, value in self._given.items())
        return f"{type(self).__name__}({', '.join(given)})"

    def __reduce__(self) -> tuple[Any, ...]:
        return _rebuild, (type(self), self._given)


def _rebuild(cls: type[Settings], given: dict[str, Any]) -> Settings:
    return cls(**given)


def _jitter(name: str, value: Any) -> Any:
    if isinstance(value, bool):
        return "full" if value else "none"
    return checks.choice(name, value, JITTERS)


def _max_hint(name: str, value: Any) -> float:
    return math.inf if value is None else checks.seconds(name, value, infinite=True)


def _multiplier(name: str, value: Any) -> float:
    if (number := checks.number(name, value)) < 1:
        raise ValueError(f"{name} must be 1 or more (1 gives a fixed delay), not {value!r}")
    return number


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


Check: TypeAlias = Callable[[str, Any], Any]


def _optional(check: Check) -> Check:
    return lambda name, value: None if value is None else check(name, value)


_DEFAULTS: dict[str, Any] = {field.name: field.default for field in fields(Settings)}
_CHECKS: dict[str, Check] = {
    "attempts": _optional(checks.count),
    "base_delay": checks.seconds,
    "max_delay": partial(checks.seconds, infinite=True),
    "max_hint": _max_hint,
    "multiplier": _multiplier,
    "jitter": _jitter,
    "backoff": _optional(checks.function),
    "retry_on": lambda name, value: tuple(value) if isinstance(value, list) else value,
    "retry_on_result": _optional(checks.function),
    "delay_hint": _optional(checks.function),
    "cancel": partial(checks.instance, cls=CancelToken, example="CancelToken()"),
    "max_time": checks.time_limit,
    "before_retry": _optional(partial(checks.function, may_be_async=True)),
    "on_event": _optional(checks.function),
    "idempotent": checks.switch,
    "allow_spent_arguments": checks.switch,
    "budget": partial(checks.instance, cls=RetryBudget, example="RetryBudget()"),
    "guards": _guards,
    "rng": _optional(checks.function),
    "clock": lambda name, value: None if value is None else clock.resolve(value),
    "name": checks.label,
}


def check_setting(name: str, value: Any) -> Any:
    if name not in _CHECKS:
        raise TypeError(f"there is no setting called {name}; {checks.nearest(name, _CHECKS)}")
    return _CHECKS[name](name, value)


def _check_together(values: Mapping[str, Any]) -> None:
    if values["base_delay"] > values["max_delay"]:
        raise ValueError(
            f"base_delay ({values['base_delay']:g} s) is above max_delay "
            f"({values['max_delay']:g} s); both are in seconds, so lower one or raise the other"
        )
    if values["backoff"] is not None and values["jitter"] == "decorrelated":
        raise ValueError("jitter='decorrelated' is a formula of its own; leave out backoff")
