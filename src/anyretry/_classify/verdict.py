from enum import IntEnum
from typing import NamedTuple


class Verdict(IntEnum):
    PERMANENT = 0
    TRANSIENT = 1  # Worth another try, but the request may have taken effect.
    NO_EFFECT = 2  # Worth another try, and it was never sent, or was refused or rolled back.


PERMANENT, TRANSIENT, NO_EFFECT = Verdict


class Unless(NamedTuple):
    """The verdict for a wrapper, unless the error inside it knows better.

    A client raises one class for a refused connection and for a bad certificate. The cause can make
    the verdict permanent, or prove that nothing was sent.
    """

    default: Verdict
