"""The meaning of `retry_on`, `failure_on` and `on`."""

from collections.abc import Callable, Sequence
from typing import Any, Literal, TypeAlias

from anyretry._classify.judge import is_safe_to_repeat, is_transient, status_beneath
from anyretry._errors import leaves
from anyretry._values import checks
from anyretry._values.callables import signature_of

Predicate: TypeAlias = Callable[[Any], object] | Callable[[Any, int], object]
Condition: TypeAlias = type[BaseException] | int | Predicate
Conditions: TypeAlias = Condition | Sequence[Condition]
Reason: TypeAlias = Literal["status", "user", "transient", "safe"]

# A group is only as fit to be repeated as the member with the least to vouch for it.
_WEAKEST_FIRST: tuple[Reason, ...] = ("transient", "user", "safe", "status")


class Matcher:
    """Exception classes, HTTP statuses and predicates, of which any may match."""

    def __init__(self, name: str, conditions: Any) -> None:
        self.statuses: frozenset[int] = frozenset()
        self._classes: tuple[type[BaseException], ...] = ()
        self._predicates: list[tuple[Callable[..., object], bool]] = []
        self._transient = self._safe = False
        self._add(name, conditions)

    def _add(self, name: str, condition: Any) -> None:
        if isinstance(condition, tuple | list):
            for member in condition:
                self._add(name, member)
        elif condition is is_transient:
            self._transient = True
        elif condition is is_safe_to_repeat:
            self._safe = True
        elif isinstance(condition, int) and not isinstance(condition, bool):
            if not 100 <= condition <= 599:
                raise ValueError(
                    f"a number in {name} is an HTTP status, from 100 to 599, not {condition!r}"
                )
            self.statuses |= {int(condition)}
        elif isinstance(condition, type) and issubclass(condition, BaseException):
            if not issubclass(condition, Exception) and condition is not BaseException:
                raise ValueError(
                    f"{name} cannot match {condition.__name__}, which always propagates; "
                    "list only subclasses of Exception"
                )
            self._classes += (condition,)
        elif isinstance(condition, type) or not callable(condition):
            raise TypeError(
                f"{name} must be an exception class, an HTTP status, a predicate, "
                f"or a tuple of those, not {condition!r}"
            )
        else:
            predicate = checks.function(name, condition)
            self._predicates.append((predicate, _wants_attempt(name, predicate)))

    def matches(self, error: BaseException, attempt: int) -> bool:
        return self.reason(error, attempt) is not None

    def reason(self, error: BaseException, attempt: int) -> Reason | None:
        """Tell why an error matches, or give None if it does not.

        The first that applies is given: a "status" that the user listed, the "user"'s own class
        or predicate, `is_transient`, or `is_safe_to_repeat`.
        """
        if self.statuses and status_beneath(error) in self.statuses:
            return "status"
        if isinstance(error, self._classes):
            return "user"
        for predicate, wants_attempt in self._predicates:
            if predicate(error, attempt) if wants_attempt else predicate(error):
                return "user"
        if isinstance(error, ExceptionGroup):
            return self._reason_for_all(error, attempt)
        if self._transient and is_transient(error):
            return "transient"
        return "safe" if self._safe and is_safe_to_repeat(error) else None

    def _reason_for_all(self, group: ExceptionGroup[Any], attempt: int) -> Reason | None:
        reasons: set[Reason] = set()
        for leaf in leaves(group):
            if (reason := self.reason(leaf, attempt)) is None:
                return None
            reasons.add(reason)
        return min(reasons, key=_WEAKEST_FIRST.index)

    def lists(self, predicate: Predicate) -> bool:
        if predicate is is_transient:
            return self._transient
        return any(listed is predicate for listed, _ in self._predicates)

    def names(self, cls: type[BaseException]) -> bool:
        """Tell whether a class is listed, itself or by a base that is narrower than Exception."""
        return any(
            issubclass(cls, listed) and not issubclass(Exception, listed)
            for listed in self._classes
        )


def _wants_attempt(name: str, predicate: Callable[..., object]) -> bool:
    try:
        signature = signature_of(predicate)
    except ValueError:  # Some built-in functions have none.
        return False
    for arguments in (("error",), ("error", "attempt")):
        try:
            signature.bind(*arguments)
        except TypeError:
            continue
        return len(arguments) == 2
    raise TypeError(f"a predicate in {name} must take (error) or (error, attempt)")
