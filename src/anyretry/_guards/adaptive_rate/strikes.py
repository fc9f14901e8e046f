"""Telling the 429s that mean a quota from the strays that a busy backend sends at any rate."""

import math

# Each refusal is a strike, and each call takes a little off the strikes. So refusals add up only if
# they come close together. Before any pacing, more is taken off: a false alarm would delay calls.
LEAK, LEAK_WHEN_OFF = 0.015, 0.1

# Once strays are known, the leak is this many times their share, and it takes more strikes to act.
# Each further strike is then about e ** RARITY times less likely to be bad luck.
HEADROOM, RARITY = 3.5, 1.25
# Bad luck may bring one false alarm in this many seconds, or in this many calls if that is longer.
QUIET_SECONDS, QUIET_CALLS = 14, 200

# Other clients on the same quota look much like strays, and to ignore those would starve them. So
# the share is learnt slowly: over about MEMORY calls, of which the first are presumed clean, with
# the first strays put down to chance, and up to a ceiling.
MEMORY, PRESUMED, CHANCE, MOST_STRAYS = 2000, 300, 1.5, 0.05
# Unlike strays, other clients leave long runs of calls with no refusal. So the share is at most
# two in the longest such run. That run fades with time, since strays may begin at any moment.
PER_CLEAN_RUN, LONGEST_CLEAN_RUN, CLEAN_RUN_SECONDS = 2, 500, 120
# A stray is followed by this many calls that are accepted.
ALONE = 4


class Strikes:
    """The recent refusals. Calls are known by their numbers, which count up as they start."""

    def __init__(self) -> None:
        self.count = 0.0
        self.since = 0.0
        """When the first of the calls that count now was started."""
        self._last = 0
        self._suspect = False  # The last refusal is a stray, unless another follows at once.
        self._strays, self._calls = 0.0, float(PRESUMED)
        self._clean_run, self._last_started = 1.0, -math.inf

    @property
    def stray_share(self) -> float:
        seen = max(self._strays - CHANCE, 0) / self._calls
        return min(seen, MOST_STRAYS, PER_CLEAN_RUN / self._clean_run)

    def add(self, number: int, started: float, leak: float, suspect: bool) -> None:
        """Count a refusal. It is ``suspect`` if a quota does not explain it."""
        calls = max(number - self._last, 0)
        self.count = max(self.count - calls * max(leak, HEADROOM * self.stray_share), 0)
        if not self.count:
            self.since = started
        self.count += 1

        faded = math.exp(-max(started - self._last_started, 0) / CLEAN_RUN_SECONDS)
        self._clean_run = max(self._clean_run * faded, min(calls, LONGEST_CLEAN_RUN), 1)
        self._last_started = started
        kept = math.exp(-calls / MEMORY)
        self._strays = self._strays * kept + (self._suspect and calls > ALONE)
        self._calls = self._calls * kept + MEMORY * (1 - kept)
        self._last, self._suspect = self._last + calls, suspect

    def beyond_chance(self, rate: float) -> float:
        """Give the count that strays alone seldom reach, at this many calls a second."""
        strays = self.stray_share * max(QUIET_CALLS, QUIET_SECONDS * rate)
        return 1 + math.log(max(strays, 1)) / RARITY

    def clear(self, number: int) -> None:
        """Start afresh, after the call of this number."""
        self.count, self._last = 0.0, number

    def echo(self) -> None:
        """Hear of a refusal from before :meth:`clear`. The last one was not alone, then."""
        self._suspect = False
