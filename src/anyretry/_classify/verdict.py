"""What can be said of a failure, and the forms that a rule may take."""

from collections.abc import Callable
from typing import Any, NamedTuple, TypeAlias


class Verdict(NamedTuple):
    transient: bool  # Worth another try.
    no_effect: bool = False  # The last request was never sent, or was refused or rolled back.
    throttled: bool = False  # The backend said "too fast".


PERMANENT = Verdict(transient=False)
TRANSIENT = Verdict(transient=True)
NO_EFFECT = Verdict(transient=True, no_effect=True)
THROTTLED = Verdict(transient=True, no_effect=True, throttled=True)
THROTTLED_MIDWAY = Verdict(transient=True, throttled=True)


class Unless(NamedTuple):
    """The verdict for a wrapper, unless the error inside it knows better.

    A client raises one class for a refused connection and for a bad certificate. The cause can make
    the verdict permanent, or prove that nothing was sent.
    """

    default: Verdict

    def given(self, inner: Verdict | None) -> Verdict:
        return self.default if inner is None or inner == TRANSIENT else inner


CONNECTING = Unless(NO_EFFECT)
NETWORK = Unless(TRANSIENT)

Answer: TypeAlias = Verdict | Unless | None
Rule: TypeAlias = Answer | Callable[[Any], Answer]
Rules: TypeAlias = dict[str, Rule]
