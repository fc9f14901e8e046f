"""A run of slots that Redis has booked for this worker, on this worker's clock."""

from dataclasses import dataclass

LONGEST_HOLD = 0.9  # For a slot whose time has come.

_DUST = 1e-6
_TRIFLE = 0.01  # Of the allowed lateness. So little can bunch with nothing, and need not lapse.


@dataclass(slots=True)
class Run:
    """A slot that was used long after its time could bunch with other workers', so slots lapse."""

    start: float  # Of its next slot. This is in the past while there is burst to use.
    left: float
    heard_at: float
    receipt: bytes
    calls: int  # That it was booked for.
    lateness: float  # How late a slot may be used.
    misses: int  # The runs before this one that lapsed under a waiting call.
    taken: int = 0
    used_late: float = 0.0

    @property
    def ready_at(self) -> float:
        return self.start if self.start > self.heard_at else self.heard_at

    @property
    def is_used_up(self) -> bool:
        return self.left < _DUST

    def start_of(self, length: float, now: float) -> float | None:
        """Give the time at which a call may start, if enough of the run is left for it."""
        start, allowed = self.start, self.lateness
        if self.misses and not self.taken:
            # An event loop that is always late, or a second limit, must not keep it out for ever.
            allowed = min((allowed + 0.005) * 2**self.misses, LONGEST_HOLD)
        if now > self.ready_at + allowed and not self._is_trifle(length):
            if start < self.heard_at:
                return None  # Unused burst is worth giving back whole.
            start = now - self.lateness
        return start if start - self.start + length * (1 - _DUST) <= self.left else None

    def take(self, length: float, now: float) -> None:
        if now > self.ready_at + self.lateness:
            if self._is_trifle(length):
                self.used_late += length
            else:
                length += now - self.lateness - self.start
        self.start += length
        self.left = max(self.left - length, 0.0)
        self.taken += 1

    def _is_trifle(self, length: float) -> bool:
        return self.used_late + length < self.lateness * _TRIFLE

    def remains(self, interval: float, now: float) -> tuple[bytes, float, float]:
        """Give its receipt, what is left of it, and the burst in that which has not refilled."""
        was_free = min(self.left, self.heard_at + interval - self.start)
        return self.receipt, self.left, max(was_free - (now - self.heard_at), 0.0)
