"""The part of a rate that a worker may use while Redis is down.

An even split would leave a lone busy worker almost nothing, and a split by use alone would starve
the quiet ones. So a little is split evenly, and the rest by claims on the recent demand. The claims
sum to 1 at most, so the fleet stays within 1.15 times the rate.
"""

import math

from anyretry.redis._layout import Claim
from anyretry.redis._thread import NEVER, StoreThread

REPORT_EVERY = 0.5
CLAIM_LIFE = 3.0

_BY_CLAIM = 0.7
_EVENLY = 0.45
_IDLE_AFTER = 1.5


class Share:
    def __init__(self, thread: StoreThread) -> None:
        self._thread = thread
        self._claim = Claim(0.0, 0, 0.0)
        self._demand = 0.0  # In seconds of the limit. Each report halves it.
        self._uses = 0
        self._used_at = -math.inf
        self.report_at = NEVER

    @property
    def part(self) -> float:
        if not (workers := self._thread.workers) or self._thread.is_only_worker:
            return 1.0
        evenly = _EVENLY / max(workers, self._claim.workers)
        return min(_BY_CLAIM * self._claim.part + evenly, 1.0)

    def count(self, seconds: float, now: float) -> None:
        self._demand += seconds
        self._uses += 1
        self._used_at = now
        if self.report_at == NEVER:
            self.report_at = now + REPORT_EVERY / 2

    def report(self, now: float, *, anyway: bool) -> float | None:
        """Give the demand to report now, if there is anything to tell."""
        if now < self.report_at:
            return None
        if now < self._used_at + _IDLE_AFTER:
            self.report_at, demand = now + REPORT_EVERY, self._demand
            self._demand /= 2
            # Two uses are one call, asked for and started, which is not worth a claim.
            return demand if anyway or self._uses > 2 else None
        self.report_at, self._demand, self._uses = NEVER, 0.0, 0
        return 0.0 if self._claim.workers else None

    def hear(self, claim: Claim) -> None:
        self._claim = claim if self._uses else Claim(0.0, 0, 0.0)
