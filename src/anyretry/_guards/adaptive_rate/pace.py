"""How fast to start calls. Nothing here waits or reads a clock.

Time is divided into cycles, each ended by a cut. A cut sets the rate just under what the backend
accepted, and the rate then grows, slowly at first, until calls are refused again. Only starts and
refusals are counted, so it does not matter how long a success takes.

Cuts with nothing accepted between them make one spell, such as the rest of a minute whose quota is
used up. Each pauses for longer, and the pauses count as time in which nothing was accepted.
"""

import math
from typing import NamedTuple

from anyretry._guards.adaptive_rate.strikes import LEAK, LEAK_WHEN_OFF, Strikes

# The strikes that start the pacing (three refusals), and those that cut a rate which the backend
# has accepted before (two). Above that rate, a refusal is no surprise and one is enough.
TO_START, TO_CUT_EARLY = 2.5, 1.1

# A cut leaves this share of the accepted rate. In that, earlier cycles have the weight KEPT.
MARGIN, KEPT = 0.96, 0.3
# The mean of a long climb is far below its top. So a cut after a climb of many calls leaves at
# least this share of the rate that was reached.
CLIMB_KEPT, LONG_CLIMB = 0.75, 100
# A first spell that accepted few calls may have met the end of a window, and shows no rate.
FEW_CALLS, FIRST_GUESS = 20, 2.0
# Only calls can show that a quota is back, so there is at least one a minute.
LOWEST = 1 / 60

# The rate grows as a cube, and has doubled after DOUBLING seconds, or sooner while it is only a
# first estimate. It takes DOUBLING_CALLS as well, so that a small quota is not overrun often.
DOUBLING, FIRST_DOUBLING, DOUBLING_CALLS = 20.0, 6.0, 50
# Where spells are long, a refusal costs more. Each second of them slows the doubling by this much.
CAUTION, SLOWEST_DOUBLING = 20, 60.0
# Each doubling time also adds this many times the rate's square root. That is a larger share of a
# low rate than of a high one, so clients that share a quota drift towards equal parts of it.
FAIR_GROWTH = 1.0
# After this many doubling times with no cut, at 28 times the rate, there is no quota in sight.
GIVE_UP = 3

# Each cut pauses for this share of its spell so far.
PAUSE, LONGEST_PAUSE = 0.4, 30.0
# A longer spell is more likely an outage than a window, and must not slow what comes after it.
LONGEST_SPELL = 90.0
# Hints are rounded up to whole seconds, so this much of one may be no part of the quota's window.
# A cycle that is shorter than LONG_RUN may lie within one window, and gets less of that allowance.
ROUNDING, LONG_RUN = 1.0, 3.0
# Calls that start within this share of a refusal's latency may reach the backend in any order.
REORDERING = 0.3
# While the backend may still be refusing everything, one call goes ahead as a probe, by PROBE_LEAD
# times a refusal's latency. The calls sent then multiply by only e ** RAMP in each such latency.
# That spares a long queue from being refused, wave after wave, until its attempts are used up.
PROBE_LEAD, RAMP, SLOWEST_REFUSAL = 1.5, 3, 5.0

# Demand that is below the rate says little about the quota, so only its last seconds are kept.
MEMORY, SLACK = 6.0, 1.5
# A call that was queued counts as having started up to this much earlier, for late timers' sake.
BACKDATING = 0.02
# A clock may not tick at all in a cycle.
SHORTEST_CYCLE = 0.001


class Ticket(NamedTuple):
    number: int
    started: float
    rate: float


class Tally:
    """Calls that the backend accepted, and the seconds that it took to allow them."""

    def __init__(self) -> None:
        self.calls = self.seconds = 0.0

    @property
    def rate(self) -> float:
        return max(self.calls, 1) / self.seconds


class Pace:
    """The rate, as the refusals so far suggest it."""

    def __init__(self) -> None:
        self._strikes = Strikes()
        self._accepted: Tally | None = None  # In past cycles. None: calls are not being paced.
        self._started = 0
        self._last_start = -math.inf

        # The present cycle.
        self._cut_after = 0  # The number of the last call before it.
        self._resumed = -math.inf
        self._first_start = -math.inf
        self._calls, self._counted_from = 0.0, math.inf
        self._was_paused = False  # By a hint that brought no cut.
        self._floor = 0.0
        self._doubling = DOUBLING
        self._refusal_latency = 0.0  # If not 0, the rate ramps up from a single call.

        # The latest spell, and the length of the one before.
        self._spell_began = self._spell_counted = self._spell = self._spell_before = 0.0
        self._is_first_spell = True

    def rate(self, now: float) -> float:
        """Give the calls a second, which is infinite while there is no pacing."""
        if self._accepted is None:
            return math.inf
        base = self._base(self._accepted)
        age = max(now - self._resumed, 0) / self._doubling
        rate = base * (1 + self._progress(now) ** 3) + FAIR_GROWTH * math.sqrt(base) * age
        if self._refusal_latency and (sent := self._started - self._cut_after):
            return min(rate, (1 / PROBE_LEAD if sent == 1 else RAMP * sent) / self._refusal_latency)
        return rate

    def delay(self, now: float) -> float:
        """Give the seconds until the next call may start."""
        if self._accepted is None:
            return 0.0
        return max(self._resumed, self._last_start + 1 / self.rate(now)) - now

    def quiet_for(self, now: float) -> float:
        """Give the seconds for which a known rate has gone unused. Infinite if none is known."""
        if self._accepted is None:
            return math.inf
        return now - max(self._resumed, self._last_start)

    def start(self, now: float, waited: float = 0.0) -> Ticket:
        if self._accepted is not None and self._progress(now) > GIVE_UP:
            self._accepted = None
        rate = self.rate(now)
        if self._was_paused:
            self._counted_from += min(now - self._last_start, ROUNDING)
            self._was_paused = False
        age = now - self._counted_from
        if age < 0:
            self._counted_from = now
        elif age > MEMORY and now - self._last_start >= SLACK / rate:
            self._calls *= MEMORY / 2 / age
            self._counted_from = now - MEMORY / 2
        if self._started == self._cut_after:
            self._first_start = now
        self._started += 1
        self._calls += 1
        due = max(self._last_start + 1 / rate, self._resumed, now - min(waited, BACKDATING))
        self._last_start = min(due, now)
        return Ticket(self._started, now, rate)

    def refused(self, ticket: Ticket, now: float, hint: float = 0.0) -> None:
        accepted = self._accepted
        if ticket.number <= self._cut_after:  # Its wave has had its cut. Just correct the count.
            self._strikes.echo()
            if accepted is not None:
                accepted.calls -= 1
            return
        self._calls -= 1
        is_enough = self._strike(ticket, now, hint)
        latency = min(now - ticket.started, SLOWEST_REFUSAL)
        got_through = self._strikes.since - self._first_start > REORDERING * latency
        probe_failed = accepted is not None and self._refusal_latency and not got_through
        if not (is_enough or probe_failed or hint > ROUNDING):
            self._was_paused |= hint > 0
            return

        has_climbed = accepted is not None and self._calls > LONG_CLIMB and hint <= ROUNDING
        is_top = has_climbed and ticket.rate >= self._proven(now)
        self._floor = CLIMB_KEPT * ticket.rate if is_top else 0.0
        self._refusal_latency = 0.0 if accepted is not None and got_through else latency
        rounding = ROUNDING * min((now - self._counted_from) / LONG_RUN, 1)
        if accepted is None or got_through:
            accepted = self._begin_spell(now)
        self._cut(accepted, now, hint, rounding)

    def _strike(self, ticket: Ticket, now: float, hint: float) -> bool:
        """Count a refusal, and give whether there have been enough of them for a cut."""
        proven, is_off = self._proven(now), self._accepted is None
        is_early = is_off or ticket.rate < proven
        leak = LEAK_WHEN_OFF if is_off and not hint else LEAK
        self._strikes.add(ticket.number, ticket.started, leak, suspect=is_early and not hint)
        needed = TO_START if is_off else TO_CUT_EARLY if is_early else 1
        return self._strikes.count >= max(needed, self._strikes.beyond_chance(proven))

    def _proven(self, now: float) -> float:
        """Give the rate that the backend is known to accept."""
        if self._accepted is None:
            return self._calls / max(now - self._counted_from, 1)
        return self._base(self._accepted) / MARGIN

    def _base(self, accepted: Tally) -> float:
        guess = FIRST_GUESS if self._is_first_spell and accepted.calls < FEW_CALLS else LOWEST
        return max(MARGIN * accepted.rate, self._floor, guess)

    def _progress(self, now: float) -> float:
        """Give how far the cycle has come, in doublings."""
        calls = self._started - self._cut_after
        return min(max(now - self._resumed, 0) / self._doubling, calls / DOUBLING_CALLS)

    def _begin_spell(self, now: float) -> Tally:
        self._is_first_spell = self._accepted is None
        self._spell_began, self._spell_counted, self._spell_before = now, 0.0, self._spell
        self._accepted = accepted = self._accepted or Tally()
        accepted.calls *= KEPT
        accepted.seconds *= KEPT
        accepted.seconds += max(now - self._counted_from, SHORTEST_CYCLE)
        self._counted_from = now
        return accepted

    def _cut(self, accepted: Tally, now: float, hint: float, rounding: float) -> None:
        pause = min(PAUSE * (now - self._spell_began), LONGEST_PAUSE)
        seconds = now - self._counted_from + max(pause, hint - rounding)
        seconds = min(seconds, LONGEST_SPELL - self._spell_counted)
        self._spell_counted += seconds
        accepted.seconds += seconds
        accepted.calls = max(accepted.calls, 0) + max(self._calls, 0)

        self._resumed = self._counted_from = now + max(pause, hint)
        self._spell = self._resumed - self._spell_began
        # One long spell may have been an outage. Two show a long window.
        caution = CAUTION * min(self._spell, self._spell_before)
        doubling = FIRST_DOUBLING if self._is_first_spell else DOUBLING
        self._doubling = min(doubling + caution, SLOWEST_DOUBLING)
        self._cut_after, self._calls, self._was_paused = self._started, 0.0, False
        self._strikes.clear(self._started)
