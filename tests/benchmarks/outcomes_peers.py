"""The contenders for an unknown quota. Each is given a call, and the true calls a second."""

import asyncio
import random

import nopanic
import tenacity
from botocore.exceptions import CapacityNotAvailableError
from botocore.retries import adaptive, bucket, throttling

import anyretry
from tests.support.backends import Refusal
from tests.support.simulation import now

ATTEMPTS = 3


def ours(call, quota):
    guards = [anyretry.AdaptiveRate()]
    return anyretry.retrying(attempts=ATTEMPTS, guards=guards, rng=random.random)(call)


def plain_retries(call, quota):
    """Retry-After plus full jitter from one second, which is also botocore's backoff for a 429."""
    backoff = tenacity.wait_random_exponential(max=20)
    return tenacity.retry(
        retry=tenacity.retry_if_exception_type(Refusal),
        stop=tenacity.stop_after_attempt(ATTEMPTS),
        wait=lambda state: (state.outcome.exception().retry_after or 0) + backoff(state),
        reraise=True,
    )(call)


class _Botocore:
    """The limiter of `mode="adaptive"`, put together as botocore does, on the simulated clock."""

    current_time = staticmethod(now)

    def __init__(self):
        self._bucket = bucket.TokenBucket(max_rate=1, clock=self)
        self._limiter = adaptive.ClientRateLimiter(
            rate_adjustor=throttling.CubicCalculator(starting_max_rate=0, start_time=now()),
            rate_clocker=adaptive.RateClocker(self),
            token_bucket=self._bucket,
            throttling_detector=self,
            clock=self,
        )
        self._turn, self._rate_changed = asyncio.Lock(), asyncio.Event()

    def is_throttling_error(self, refused):
        return refused

    async def send(self, call):
        if self._limiter._enabled:
            async with self._turn:
                await self._acquire()
        try:
            await call()
        except Refusal:
            self._hear(refused=True)
            raise
        self._hear(refused=False)

    async def _acquire(self):
        """Wait as its bucket would block a thread: until a token is due, or the rate changes."""
        while True:
            try:
                return self._bucket.acquire(block=False)
            except CapacityNotAvailableError:
                due = (1 - self._bucket.available_capacity) / self._bucket.max_rate
            self._rate_changed.clear()
            timer = asyncio.get_running_loop().call_later(due + 1e-6, self._rate_changed.set)
            await self._rate_changed.wait()
            timer.cancel()

    def _hear(self, refused):
        self._limiter.on_receiving_response(refused=refused)
        self._rate_changed.set()


def botocore(call, quota):
    limiter = _Botocore()

    async def limited():
        await limiter.send(call)

    return plain_retries(limited, quota)


def nopanic_aimd(call, quota):
    """It needs a ceiling, so it is told the quota to within a factor of two.

    Its default steps leave more of these quotas unused than the gentler ones here.
    """
    limit = nopanic.adaptive_rate_limit(2 * quota, increase=0.05, decrease=0.95, clock=now)
    return plain_retries(limit(call), quota)


CONTENDERS = {
    "anyretry": ours,
    "botocore": botocore,
    "nopanic": nopanic_aimd,
    "tenacity": plain_retries,
}
