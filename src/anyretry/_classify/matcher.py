"""The meaning of `retry_on`, `failure_on` and `on`."""

import inspect
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

from anyretry._errors import leaves
from anyretry._values import checks

Condition: TypeAlias = type[BaseException] | Callable[[Any], object] | Callable[[Any, int], object]
Conditions: TypeAlias = Condition | Sequence[Condition]


class Matcher:
    """Exception classes and predicates, of which any may match."""

    def __init__(self, name: str, conditions: Any) -> None:
        self._classes: tuple[type[BaseException], ...] = ()
        self._predicates: list[tuple[Callable[..., object], bool]] = []
        self._add(name, conditions)

    def _add(self, name: str, condition: Any) -> None:
        if isinstance(condition, tuple | list):
            for member in condition:
                self._add(name, member)
        elif isinstance(condition, type) and issubclass(condition, BaseException):
            if not issubclass(condition, Exception) and condition is not BaseException:
                raise ValueError(
                    f"{name} cannot match {condition.__name__}, which always propagates; "
                    "list only subclasses of Exception"
                )
            self._classes += (condition,)
        elif isinstance(condition, type) or not callable(condition):
            raise TypeError(
                f"{name} must be an exception class, a predicate, or a tuple of those, "
                f"not {condition!r}"
            )
        else:
            predicate = checks.function(name, condition)
            self._predicates.append((predicate, _wants_attempt(name, predicate)))

    def matches(self, error: BaseException, attempt: int) -> bool:
        if isinstance(error, self._classes):
            return True
        for predicate, wants_attempt in self._predicates:
            if predicate(error, attempt) if wants_attempt else predicate(error):
                return True
        return isinstance(error, ExceptionGroup) and all(
            self.matches(leaf, attempt) for leaf in leaves(error)
        )


def _wants_attempt(name: str, predicate: Callable[..., object]) -> bool:
    try:
        signature = inspect.signature(predicate)
    except ValueError:  # Some built-in functions have none.
        return False
    for arguments in (("error",), ("error", "attempt")):
        try:
            signature.bind(*arguments)
        except TypeError:
            continue
        return len(arguments) == 2
    raise TypeError(f"a predicate in {name} must take (error) or (error, attempt)")
