"""How long calls usually take."""

_MEMORY = 16  # Calls.


class Timing:
    """A running mean, and the mean deviation from it."""

    __slots__ = ("deviation", "mean", "samples")

    def __init__(self) -> None:
        self.mean = self.deviation = 0.0
        self.samples = 0

    def add(self, seconds: float) -> None:
        if self.samples < _MEMORY:
            self.samples += 1
            if self.samples == 1:
                self.mean = seconds
        miss = seconds - self.mean
        self.mean += miss / self.samples
        self.deviation += ((miss if miss > 0.0 else -miss) - self.deviation) / self.samples

    def margin(self, least: float) -> float:
        """Give the time beyond the mean that few calls need, and at least this share of it."""
        return max(4 * self.deviation, least * self.mean)
