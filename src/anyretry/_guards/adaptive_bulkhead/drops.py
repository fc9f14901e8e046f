"""Telling the timeouts and 503s that our load causes from those that would come anyway."""

# Each drop is a strike, and each call takes a little off the strikes. So a share of drops below
# LEAK never adds up to anything, and a burst of them does at once.
LEAK = 0.03
TOLERATED = 2
# Where calls fail at any load, that share is forgiven too, with room for bad luck. The full
# allowance of extra strikes applies from a share of NOISY.
HEADROOM = 1.5
EXTRA_STRIKES = 5
NOISY = 0.02
# A backend that fails more often than this needs less load, whatever the cause.
MOST_FORGIVEN = 0.25
# The share is judged over about MEMORY calls, of which the first are presumed to have succeeded.
MEMORY = 1000
PRESUMED = 30


class Drops:
    """Counts drops, and says when there are too many to be chance."""

    def __init__(self) -> None:
        self._strikes = 0.0
        self._light_calls = float(PRESUMED)
        self._light_drops = 0.0
        self.just_dropped = False

    @property
    def background(self) -> float:
        """The share of calls that are dropped even under a light load. One drop is no share."""
        return min(max(self._light_drops - 1, 0) / self._light_calls, MOST_FORGIVEN)

    def too_many(self, dropped: bool, light: bool) -> bool:
        """Count a call that ended, and give whether it should cost a place."""
        self.just_dropped = dropped
        if light:
            self._light_calls += 1
            self._light_drops += dropped
            if self._light_calls > MEMORY:
                self._light_calls /= 2
                self._light_drops /= 2
        if not (dropped or self._strikes):
            return False
        background = self.background
        self._strikes = max(self._strikes + dropped - LEAK - HEADROOM * background, 0)
        if not dropped or self._strikes <= TOLERATED + EXTRA_STRIKES * min(background / NOISY, 1):
            return False
        self._strikes -= 1
        return True
