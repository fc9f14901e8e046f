"""How many calls to allow at once. Nothing here waits or reads a clock.

Below a backend's capacity, latency stays at its baseline. Above it, calls only queue there. So the
limit grows until latency is half as high again, and is then cut to just under the capacity. The
round after a cut measures the baseline afresh. Latencies are kept as logarithms, called levels.
"""

import math
from typing import NamedTuple

from anyretry._guards.adaptive_bulkhead.drops import Drops
from anyretry._guards.adaptive_bulkhead.rounds import Round

# Few backends are hurt by this many calls, and few callers are held up by it for long.
FIRST_LIMIT = 10

# A round is as large as the limit, or as it takes to know the level to within PRECISE. While
# callers wait for it to climb, ROUGH will do. A small first round could miss the slow calls.
FIRST_ROUND, SMALLEST_ROUND, LARGEST_SAMPLE = 100, 25, 300
PRECISE, ROUGH = 0.1, 0.2
# One round that happens to be even does not show that the backend is.
SPREAD_KEPT = 0.8

# A level this far above the baseline (1.5 times the latency) shows a queue.
QUEUED = 0.4
# One this far below it shows that the baseline itself held a queue. The first rounds are too rough.
NEW_LOW, ROUGH_ROUNDS = 0.05, 5
# How many standard errors make a difference likely, or certain.
LIKELY, CERTAIN = 1.5, 3
# The baseline follows the troughs only this fast, or a shallow one would lift it.
BASELINE_WEIGHT = 0.2

# A cut aims at this share of the capacity, and leaves at least DEEPEST_CUT of the limit.
AIM, DEEPEST_CUT = 0.9, 0.55
# The first limit may have been too high already, so the first cut is repeated for as long as it
# lowers the level by this much.
RELIEF = 0.45
# If latency is still high at this share of the usual limit, the backend has become slower. The new
# baseline is set a little low, or clients would take turns to accept each other's queues.
NO_RELIEF, RESTART, DOUBT = 0.25, 0.6, 0.3
USUAL_KEPT = 0.9

# The limit doubles each round until the first cut, and then grows by GROWTH. The root term lets a
# client with few places catch up. A drop slows growth, down to CREEP, and each round doubles it.
GROWTH, ROOT_GROWTH, CREEP, SLOWING = 0.05, 0.4, 0.01, 4
# A limit that has fallen far below the usual, as in an outage, comes back faster.
FALLEN, REBOUND = 0.4, 0.5
# A limit that is used less than this has not been put to the test, and stays.
IN_USE = 0.4

# Drops at this share of the usual limit are not our doing. A forgiven share of drops above
# STALE_SHARE is checked by a cut, after this many rounds without one.
LIGHT, STALE_SHARE, STALE_ROUNDS = 0.6, 0.02, 30


class Ticket(NamedTuple):
    started: float
    round: Round | None
    light: bool


class Capacity:
    """The limit, as the calls so far suggest it."""

    def __init__(self, lowest: int, highest: int) -> None:
        self._limit = self._usual = float(FIRST_LIMIT)
        self.bound(lowest, highest)
        self._usual = self._limit
        self._round = Round(FIRST_ROUND)
        self._drops = Drops()
        self._rounds = self._last_cut = 0
        self._baseline = self._last_level = math.inf
        self._spread = 1.0
        self._growth = 1.0
        self._in_trough = False
        self._sounding = True

    def bound(self, lowest: int, highest: int) -> None:
        self._lowest, self._highest = lowest, highest
        self._move_to(self._limit)

    @property
    def latency(self) -> float | None:
        """The seconds that a call takes when nothing queues, once that is known."""
        return math.exp(self._baseline) if self._rounds else None

    @property
    def has_learnt(self) -> bool:
        return self._rounds > 0 or self._growth < 1

    def start(self, now: float, in_flight: int) -> Ticket:
        """Count a call that starts. ``in_flight`` includes it."""
        light = not self._rounds or in_flight <= max(LIGHT * self._usual, self._lowest)
        # A call that follows a drop meets the same full backend, whoever filled it.
        light = light and not self._drops.just_dropped
        return Ticket(now, self._round if self._round.join(now, in_flight) else None, light)

    def succeeded(self, ticket: Ticket, now: float, latency: float) -> None:
        self._drops.too_many(False, ticket.light)
        if ticket.round is self._round:
            self._round.finish(ticket.started, now, latency)
            if self._round.is_over():
                self._next_round(now)

    def dropped(self, ticket: Ticket) -> None:
        """Count a timeout or a 503."""
        if self._drops.too_many(True, ticket.light):
            self._move_to(self._limit - 1)
            self._growth = max(self._growth / SLOWING, CREEP)
        self.ignore(ticket)

    def ignore(self, ticket: Ticket) -> None:
        """End a call that says nothing about the load."""
        if ticket.round is self._round:
            self._round.withdraw(ticket.started)

    def _move_to(self, limit: float) -> None:
        self._limit = min(max(limit, self._lowest), self._highest)
        self.limit = int(self._limit)

    def _next_round(self, now: float) -> None:
        ended = self._round
        callers_wait = ended.peak >= self.limit
        spread = ended.spread()
        self._spread = max(spread, SPREAD_KEPT * self._spread + (1 - SPREAD_KEPT) * spread)
        self._rounds += 1
        self._judge(ended.level(now), ended.error(self._spread), ended.peak)
        is_climbing = self._growth == 1 or self._limit < FALLEN * self._usual
        precision = ROUGH if callers_wait and is_climbing and not self._in_trough else PRECISE
        sample = min(self._spread / precision**2, LARGEST_SAMPLE)
        self._round = Round(max(SMALLEST_ROUND, sample, min(self._limit, ended.peak * 2)))

    def _judge(self, level: float, error: float, peak: int) -> None:
        if self._rounds == 1:
            self._baseline = level + error
        over, relief = level - self._baseline, self._last_level - level
        was_cut, self._in_trough, self._last_level = self._in_trough, False, level
        queued = over > QUEUED + LIKELY * error
        new_low = (was_cut or self._rounds > ROUGH_ROUNDS) and over < -NEW_LOW - CERTAIN * error

        if was_cut and over < CERTAIN * error:
            self._baseline += BASELINE_WEIGHT * over
        self._baseline = min(self._baseline, level + CERTAIN * error)
        if not queued:
            self._usual = max(self._limit, USUAL_KEPT * self._usual)

        if (queued or new_low) and peak <= self._lowest < self.limit:  # No cut would matter.
            self._baseline = level
        elif queued and self._limit <= max(NO_RELIEF * self._usual, self._lowest):
            self._baseline = level - DOUBT
            self._move_to(RESTART * self._usual)
        elif self._sounding and was_cut and not queued:
            self._baseline = min(self._baseline, level + error)
            self._sound(relief)
        elif queued or new_low:
            self._cut(0 if self._sounding else AIM * math.exp(-abs(over)))
        elif self._needs_a_trough():
            self._cut(0)
        elif peak > IN_USE * self._limit:
            self._grow()

    def _sound(self, relief: float) -> None:
        """Cut again if the last cut lowered the level in full. If not, it passed the capacity."""
        self._sounding = relief > RELIEF and self.limit > self._lowest
        if self._sounding:
            self._cut(0)
        else:
            self._move_to(self._limit * max(math.exp(-max(relief, 0)) / DEEPEST_CUT, 1))
            self._usual, self._growth = self._limit, GROWTH

    def _needs_a_trough(self) -> bool:
        """Drops can hold the limit where latency never calls for a cut, and so hide a queue."""
        if not self._last_cut and self._growth == CREEP:
            return True
        return self._drops.background > STALE_SHARE and self._rounds - self._last_cut > STALE_ROUNDS

    def _cut(self, share: float) -> None:
        self._move_to(self._limit * max(share, DEEPEST_CUT))
        self._growth = min(self._growth, GROWTH)
        self._in_trough = True
        self._last_cut = self._rounds

    def _grow(self) -> None:
        catching_up = ROOT_GROWTH * math.sqrt(self._limit) * min(self._growth / GROWTH, 1)
        growth = REBOUND if self._limit < FALLEN * self._usual else 0
        self._move_to(self._limit * (1 + max(self._growth, growth)) + catching_up)
        self._growth = min(2 * self._growth, GROWTH if self._last_cut else 1)
