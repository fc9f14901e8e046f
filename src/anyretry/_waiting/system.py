"""The system's own clock, which is the one that locks and `time.sleep` go by."""

import sys
import time
from collections.abc import Callable
from typing import TypeAlias

Now: TypeAlias = Callable[[], float]


class System:
    """Holds the clock out of reach of freezegun, which replaces it in every module's globals.

    A frozen clock beside real sleeps would make every wait and deadline endless.
    """

    def __init__(self) -> None:
        self.now: Now = time.monotonic
        if getattr(self.now, "__module__", None) == "freezegun.api":  # Imported in a frozen test.
            self.now = sys.modules["freezegun.api"].real_monotonic


SYSTEM = System()
