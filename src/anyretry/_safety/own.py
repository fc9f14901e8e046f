"""Callables of our own, which know better than any look from outside what a repeat would do."""

from anyretry._classify.matcher import Reason


class KnowsItsHazards:
    """A policy and a `Hedge` ask such a callable, in place of their usual checks."""

    __slots__ = ()

    def hazard(self, outcome: object, match: Reason | None) -> str | None:
        """Give the reason not to try again after an error (which had this `match`) or a result."""
        raise NotImplementedError

    def may_overlap(self) -> bool:
        """Tell whether a copy may start while an attempt is running."""
        raise NotImplementedError
