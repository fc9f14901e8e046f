from collections.abc import Callable, Mapping
from dataclasses import FrozenInstanceError
from typing import Any, NoReturn, TypedDict, Unpack

from anyretry._admission.stateful import show
from anyretry._classify.matcher import Conditions, Matcher
from anyretry._events.listeners import Observer
from anyretry._retry.fields import FIELDS, Jitter, check_setting
from anyretry._retry.terms import Terms
from anyretry._values.checks import Duration


class RuleOptions(TypedDict, total=False):
    """The settings that a rule may have, as callers write them."""

    attempts: int | None
    base_delay: Duration
    min_delay: Duration
    max_delay: Duration | None
    multiplier: float
    jitter: Jitter | bool | Duration
    backoff: Callable[[int], Duration] | None
    max_hint: Duration | None
    before_retry: Observer | None


class Rule:
    """Settings for one kind of error, as in ``Policy(rules=[Rule(429, attempts=10)])``.

    The first rule that matches an error makes it retryable, and governs its retry. Each rule counts
    its own failures, for its limit and its backoff. ``Rule(X, attempts=1)`` never retries ``X``.

    :param on: An exception class, an HTTP status, a predicate, or several, as in ``retry_on``.
    :param settings: Any of ``attempts``, ``base_delay``, ``min_delay``, ``max_delay``,
        ``multiplier``, ``jitter``, ``backoff``, ``max_hint`` and ``before_retry``. Those left out
        are the policy's.
    """

    on: Conditions
    _matcher: Matcher
    _given: dict[str, Any]

    def __init__(self, on: Conditions, **settings: Unpack[RuleOptions]) -> None:
        known = RuleOptions.__annotations__
        for name in settings.keys() & FIELDS.keys() - known.keys():
            raise TypeError(f"a Rule has no {name}; give that to the Policy")
        given = {name: check_setting(name, value, known) for name, value in settings.items()}
        matcher = Matcher("a Rule's `on`", on)
        Terms(matcher, given, {"max_delay": None})  # Refuse now what no policy could put right.
        vars(self).update(
            on=tuple(on) if isinstance(on, list) else on, _matcher=matcher, _given=given
        )

    def _terms_under(self, policy: Mapping[str, Any]) -> Terms:
        try:
            terms = Terms(self._matcher, self._given, policy)
        except ValueError as error:
            raise ValueError(f"in {self!r}, with the policy's other settings: {error}") from None
        terms.is_exclusion = self._given.get("attempts") == 1
        return terms

    def __setattr__(self, name: str, value: NoReturn) -> None:
        raise FrozenInstanceError("a Rule is frozen; build a new one")

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Rule) and (self.on, self._given) == (other.on, other._given)

    def __hash__(self) -> int:
        return hash((self.on, frozenset(self._given.items())))

    def __repr__(self) -> str:
        given = (f"{name}={show(value)}" for name, value in self._given.items())
        return f"Rule({', '.join([show(self.on), *given])})"

    def __reduce__(self) -> tuple[Any, ...]:
        return _rebuild, (self.on, self._given)


def _rebuild(on: Conditions, given: dict[str, Any]) -> Rule:
    return Rule(on, **given)
