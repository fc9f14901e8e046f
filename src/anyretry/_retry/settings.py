"""A policy's settings as type checkers see them, and what is worked out from them."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar, Self, Unpack

from anyretry._admission.call import Match
from anyretry._admission.guard import Guard
from anyretry._admission.outcome import is_judged_result
from anyretry._admission.plan import Plan
from anyretry._admission.stateful import show
from anyretry._classify.matcher import Conditions, Matcher
from anyretry._errors import CircuitOpen, leaves
from anyretry._events.listeners import Observer
from anyretry._guards.budget import RetryBudget
from anyretry._retry.fields import DEFAULTS, Jitter, check_setting
from anyretry._retry.rules import Rule, RuleOptions
from anyretry._retry.terms import Terms
from anyretry._scopes.scope import ALARMED, Node, current_level
from anyretry._scopes.token import CancelToken
from anyretry._values.checks import Duration
from anyretry._waiting import clock
from anyretry._waiting.clock import Clock

_MOST_VARIANTS = 64


class Options(RuleOptions, total=False):
    """The settings as callers write them."""

    retry_on: Conditions
    rules: Sequence[Rule]
    retry_on_result: Callable[[Any], object] | None
    delay_hint: Callable[[Any], Duration | None] | None
    cancel: CancelToken | None
    max_time: Duration | None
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

    attempts: int | None
    base_delay: float
    min_delay: float
    max_delay: float | None
    max_hint: float | None
    multiplier: float
    jitter: Jitter | float
    backoff: Callable[[int], Duration] | None
    retry_on: Conditions
    rules: tuple[Rule, ...]
    retry_on_result: Callable[[Any], object] | None
    delay_hint: Callable[[Any], Duration | None] | None
    cancel: CancelToken | None
    max_time: float | None
    before_retry: Observer | None
    on_event: Observer | None
    idempotent: bool
    allow_spent_arguments: bool
    budget: RetryBudget | None
    guards: tuple[Guard, ...]
    rng: Callable[[], float] | None
    clock: Clock | None
    name: str | None

    if TYPE_CHECKING:  # Worked out from the above, and not fields.
        _given: ClassVar[dict[str, Any]]
        _terms: ClassVar[Terms]  # For results, and for errors that no rule matches.
        _all_terms: ClassVar[tuple[Terms, ...]]  # Each rule's, and then those.
        _hooks: ClassVar[list[Observer]]  # Every `before_retry`.
        _clock: ClassVar[Clock]
        _arrive: ClassVar[Any]  # What each call does first.
        _is_unwanted: ClassVar[Any]  # `retry_on_result`, or what stands in for it.
        _plans: ClassVar[dict[bool, Plan]]
        _variants: ClassVar[dict[object, tuple[Any, object]]]

    def __init__(self, **settings: Unpack[Options]) -> None:
        self._assign(checked(settings), None)

    def replace(self, **settings: Unpack[Options]) -> Self:
        """Return a copy with these settings changed."""
        return self._with(checked(settings))

    def _adding(self, guards: tuple[Guard, ...]) -> Self:
        return self._variant({"guards": tuple(dict.fromkeys(self.guards + guards))}, guards)

    def _variant(self, changes: dict[str, Any], key: object = None) -> Self:
        """Give the copy with these changes, which a decorator asks for at each call."""
        if (known := self._variants.get(key := key or id(changes))) is None:
            if len(self._variants) >= _MOST_VARIANTS:
                self._variants.clear()
            # Keeping the changes keeps their id from being used again.
            known = self._variants[key] = self._with(changes), changes
        return known[0]

    def _with(self, changes: dict[str, Any]) -> Self:
        copy = object.__new__(type(self))
        copy._assign(self._given | changes, None if "retry_on" in changes else self._terms.on)
        return copy

    def _assign(self, given: dict[str, Any], retry_on: Matcher | None) -> None:
        values = DEFAULTS | given
        terms = Terms(retry_on or Matcher("retry_on", values["retry_on"]), given, {})
        all_terms = (*[rule._terms_under(given) for rule in _rules(values["rules"])], terms)
        is_unwanted = values["retry_on_result"]
        vars(self).update(
            values,
            base_delay=terms.base_delay,
            max_hint=terms.max_hint,
            _given=given,
            _terms=terms,
            _all_terms=all_terms,
            _hooks=[each.before_retry for each in all_terms if each.before_retry is not None],
            _clock=clock.resolve(values["clock"]),
            _arrive=_arrival(
                values["budget"], values["cancel"] is not None or values["max_time"] is not None
            ),
            _is_unwanted=is_judged_result if is_unwanted and values["guards"] else is_unwanted,
            _plans={},
            _variants={},
        )

    def _plan(self, is_async: bool) -> Plan:
        if (plan := self._plans.get(is_async)) is None:
            checks_results = self.retry_on_result is not None
            plan = self._plans[is_async] = Plan(self.guards, is_async, checks_results)
        return plan

    def _match(self, error: BaseException, attempt: int) -> Match | None:
        """Tell why an error is retryable and on what terms, or give None if it is not."""
        if self.rules and (match := self._match_rules(error, attempt)):
            return match
        reason = self._terms.on.reason(error, attempt)
        return reason and (reason, self._terms)

    def _match_rules(self, error: BaseException, attempt: int) -> Match | None:
        for terms in self._all_terms[:-1]:
            if reason := terms.on.reason(error, attempt):
                return reason, terms
        if isinstance(error, ExceptionGroup):  # Its members may each fall under a different rule.
            matches = [self._match(leaf, attempt) for leaf in leaves(error)]
            if None not in matches:
                return _strictest([match for match in matches if match])
        return None

    def _patience_for_circuit(self) -> float:
        """Give the longest wait for an open circuit. Whoever names its error means to wait."""
        for terms in self._all_terms:
            if terms.on.names(CircuitOpen):
                return 0.0 if terms.attempts == 1 else terms.longest_hint
        return 0.0

    def _pause_for(self, outcome: object, match: Match | None, is_unwanted: bool) -> float:
        terms: Terms = match[1] if match else self._terms
        return terms.pause_for(
            outcome, is_unwanted or (match is not None and not terms.is_exclusion)
        )

    def __repr__(self) -> str:
        given = (f"{name}={show(value)}" for name, value in self._given.items())
        return f"{type(self).__name__}({', '.join(given)})"

    def __reduce__(self) -> tuple[Any, ...]:
        return _rebuild, (type(self), self._given)


def _arrival(budget: RetryBudget | None, needs_run: bool) -> Callable[[], Node]:
    """Make the function that counts a call, and gives the level whose alarms it must heed.

    For most policies that is the context variable's own getter, so unused settings cost nothing.
    """

    def arrive() -> Node:
        if budget is not None:
            budget._deposit()
        return ALARMED if needs_run else current_level()

    return arrive if budget is not None or needs_run else current_level


def checked(settings: Options) -> dict[str, Any]:
    return {name: check_setting(name, value) for name, value in settings.items()}


def _strictest(matches: list[Match]) -> Match:
    """Give the terms with the fewest attempts. The user's word counts only if it covers all."""
    terms = min((terms for _, terms in matches), key=lambda terms: terms.attempts or math.inf)
    return "transient" if any(reason == "transient" for reason, _ in matches) else "user", terms


def _rules(value: object) -> tuple[Rule, ...]:
    if not isinstance(value, tuple):
        raise TypeError("rules must be a list, such as rules=[Rule(429, attempts=10)]")
    for rule in value:
        if not isinstance(rule, Rule):
            raise TypeError(f"rules takes objects such as Rule(429, attempts=10), not {show(rule)}")
    return value


def _rebuild(cls: type[Settings], given: dict[str, Any]) -> Settings:
    return cls(**given)
