"""Models of backends in simulated time, and callers that keep them busy."""

import asyncio
import heapq
import math
import random
from collections import Counter, deque

from tests.support.simulation import now


class Refusal(Exception):
    def __init__(self, status_code, retry_after=None):
        self.status_code, self.retry_after = status_code, retry_after
        self.headers = {} if retry_after is None else {"retry-after": str(retry_after)}


class Quota:
    """Answers 429 above `calls` in `per` seconds: a "bucket", or a "fixed" or "sliding" window.

    With `hints`, it says how long to wait, in whole seconds. `strays` is the share of calls that it
    refuses for no reason, with no hint.
    """

    def __init__(self, kind, calls, per=1, *, hints=False, strays=0, latency=0.05, seed=0):
        self.calls, self.per, self.hints = calls, per, hints
        self.strays, self.latency, self.refusal_latency = strays, latency, 0.05
        self.log = []  # (time, accepted, client) for each request.
        self.began = now()
        self._wait = getattr(self, f"_{kind}")
        self._random = random.Random(seed)
        self._tokens, self._filled = calls, now()
        self._window, self._used = None, 0
        self._accepted = deque()
        # A bucket starts full, and a run straddles one more fixed window than it has periods.
        self._allowed, self._changed = 0 if kind == "sliding" else calls, now()

    async def __call__(self, client=0):
        stray = self._random.random() < self.strays
        wait = 0 if stray else self._wait()
        self.log.append((now() - self.began, not (stray or wait), client))
        if stray or wait:
            await asyncio.sleep(self.refusal_latency * self._random.uniform(0.8, 1.2))
            raise Refusal(429, math.ceil(wait) if self.hints and wait else None)
        await asyncio.sleep(self.latency * self._random.uniform(0.8, 1.2))

    def change_to(self, calls):
        self._allowed, self._changed, self.calls = self.allowed(), now(), calls

    def allowed(self):
        """Give the most calls that it could have accepted so far."""
        return self._allowed + (now() - self._changed) * self.calls / self.per

    def used(self):
        return sum(accepted for _, accepted, _ in self.log) / self.allowed()

    def refused(self):
        """Give the share of requests refused in the second half of the run, strays included."""
        return 1 - sum(self._late_accepted().values()) / len(self._late())

    def fairness(self, clients):
        """Give Jain's index for the second half: 1 if all got the same, 1/n if one got it all."""
        shares = self._late_accepted().values()
        return sum(shares) ** 2 / (clients * sum(share**2 for share in shares))

    def _late(self):
        halfway = (now() - self.began) / 2
        return [entry for entry in self.log if entry[0] > halfway]

    def _late_accepted(self):
        return Counter(client for _, accepted, client in self._late() if accepted)

    def _bucket(self):
        rate = self.calls / self.per
        self._tokens = min(self._tokens + (now() - self._filled) * rate, self.calls)
        self._filled = now()
        if self._tokens < 1:
            return (1 - self._tokens) / rate
        self._tokens -= 1
        return 0

    def _fixed(self):
        window, part = divmod((now() - self.began) / self.per + 0.5, 1)
        if window != self._window:
            self._window, self._used = window, 0
        if self._used >= self.calls:
            return (1 - part) * self.per
        self._used += 1
        return 0

    def _sliding(self):
        while self._accepted and self._accepted[0] + self.per <= now():
            self._accepted.popleft()
        if len(self._accepted) >= self.calls:
            return self._accepted[-self.calls] + self.per - now()
        self._accepted.append(now())
        return 0


# The time that one call's work takes. Each has a mean of 1.
WORK = {
    "even": lambda draw: draw.uniform(0.98, 1.02),
    "exponential": lambda draw: draw.expovariate(1),
    "long-tailed": lambda draw: draw.lognormvariate(-0.5, 1),
    "two speeds": lambda draw: draw.uniform(0.5, 1.5) * (0.25 if draw.random() < 0.8 else 4),
}


class Workers:
    """A few workers behind a queue. They finish even the work whose caller has timed out.

    With `room`, it answers 503 when it holds that many calls. `faults` is the share of calls that
    get a 503 whatever the load.
    """

    PATIENCE = 30  # Callers time out after this many times the mean.

    def __init__(self, count, work="exponential", *, mean=0.1, room=math.inf, faults=0, seed=0):
        self.mean, self.room, self.faults = mean, room, faults
        self._work, self._random = WORK[work], random.Random(seed)
        self._free_at, self._held = [now()] * count, 0
        self.start_counting()

    async def __call__(self):
        if self._held >= self.room or self._random.random() < self.faults:
            self._failed += 1
            await asyncio.sleep(self.mean / 10)
            raise Refusal(503)
        mean = self.mean
        work = mean * self._work(self._random)
        ends = max(self._free_at[0], now()) + work
        heapq.heapreplace(self._free_at, ends)
        takes = ends - now()
        self._held += 1
        try:
            await asyncio.sleep(min(takes, self.PATIENCE * mean))
        finally:
            self._held -= 1
        if takes > self.PATIENCE * mean:
            self._failed += 1
            raise TimeoutError
        self._done += 1
        self._worked += work
        self._waited += takes

    def change_to(self, count):
        self._capacity, self._changed = self._capacity_so_far(), now()
        self._free_at = sorted(self._free_at + [now()] * count)[-count:]

    def start_counting(self):
        self._done = self._failed = self._worked = self._waited = self._capacity = 0
        self._changed = now()

    def used(self):
        """Give the share of the workers' time that went into calls that succeeded."""
        return self._worked / self._capacity_so_far()

    def slowdown(self):
        """Give the latency of successes, as a multiple of what they would take with no queue."""
        return self._waited / self._worked

    def failed(self):
        return self._failed / (self._failed + self._done)

    def _capacity_so_far(self):
        return self._capacity + (now() - self._changed) * len(self._free_at)


async def keep_busy(call, callers, seconds):
    """Run callers that always have work, and give the share of their calls that failed."""
    outcomes, end = Counter(), now() + seconds

    async def caller():
        while now() < end:  # Python 3.11's wait_for can swallow the cancel.
            try:
                await call()
                outcomes["done"] += 1
            except (Refusal, TimeoutError):
                outcomes["lost"] += 1

    async with asyncio.TaskGroup() as group:
        tasks = [group.create_task(caller()) for _ in range(callers)]
        await asyncio.sleep(seconds)
        for task in tasks:
            task.cancel()
    return outcomes["lost"] / max(outcomes.total(), 1)
