import heapq
import math

from typing_extensions import override

from anyretry._admission.gate import Gate
from anyretry._admission.guard import Target
from anyretry._admission.waits import Wait, Waits, patience
from anyretry._errors import RateLimited
from anyretry._guards.store import Store, check_store
from anyretry._values import checks
from anyretry._values.checks import Duration
from anyretry._waiting.clock import Clock, between, resolve


class RateLimit(Gate[float]):
    """Spaces calls ``per / rate`` seconds apart. Callers wait their turn.

    :param rate: Calls allowed in each period.
    :param per: The period, in seconds.
    :param burst: Calls that may start at once after a quiet spell.
    :param max_wait: A call that would wait longer, or past the deadline, raises
        :class:`RateLimited` at once. ``None``: no limit but the deadline.
    :param name: Its label in errors and events, and its key in a store.
    :param clock: A :class:`~anyretry.testing.VirtualClock`, for tests.
    :param store: A :class:`~anyretry.redis.RedisStore`, to share the limit with other workers.
    """

    def __init__(
        self,
        rate: float,
        per: Duration = 1,
        burst: int = 1,
        max_wait: Duration | None = None,
        *,
        name: str | None = None,
        clock: Clock | None = None,
        store: Store | None = None,
    ) -> None:
        self.rate = checks.number("rate", rate, zero=False)
        self.per = checks.seconds("per", per, zero=False)
        self.burst = checks.count("burst", burst)
        self.max_wait = checks.time_limit("max_wait", max_wait)
        self._clock = resolve(clock)
        self._store = check_store(store, name, clock)
        # The generic cell rate algorithm: one timestamp says when the next call may start, and
        # letting it lag behind the present by `slack` is what allows a burst.
        self._interval = self.per / self.rate
        self._slack = (self.burst - 1) * self._interval
        self._next = -math.inf
        # Slots whose waiters were cancelled. Unless they are used again, callers who time out push
        # the queue ever further off, until nobody is served.
        self._returned: list[float] = []
        super().__init__(
            rate=rate, per=per, burst=burst, max_wait=max_wait, name=name, clock=clock, store=store
        )

    @override
    def _after_fork(self) -> None:
        super()._after_fork()
        self._returned = []

    @override
    def _try_enter(self, patience: float | None = None) -> float | None:
        """Take the next local slot, and give its time, unless it is too far off."""
        if patience is None:
            if self._store:
                return None
            patience = 0.0
        now = self._clock.now()
        with self._lock:
            slot = self._next
            if slot > now + patience:
                return None
            earliest = now - self._slack
            self._next = (slot if slot > earliest else earliest) + self._interval
        return slot

    def _take_returned(self, now: float, patience: float) -> float | None:
        with self._lock:
            while self._returned and between(now, self._returned[0]) < 0:
                heapq.heappop(self._returned)
            if self._returned and self._returned[0] <= now + patience:
                return heapq.heappop(self._returned)
        return None

    def _reserve(self, patience: float) -> Waits[tuple[bool, float]]:
        """Give whether a slot was granted, and the seconds until it."""
        now = self._clock.now()
        slot = self._take_returned(now, patience)
        if slot is None and self._store and self.name:
            asked = self._store._reserve(self.name, self._interval, self._slack, patience)
            if (answer := (yield from asked)) is not None:
                return answer
        if slot is None:
            slot = self._try_enter(patience)
            now = self._clock.now()
        if slot is None:
            return False, between(now, min(self._next, *self._returned[:1], math.inf))
        return True, between(now, max(slot, now))

    @override
    def _enter(self, target: Target) -> Waits[float]:
        granted, seconds = yield from self._reserve(patience(self.max_wait) + 1e-9)
        if not granted:
            raise RateLimited(
                f"{self._title(target)} allows {self.rate:g} calls in {self.per:g} s, and its next "
                f"slot, in {seconds:.3g} s, is past max_wait or the deadline",
                seconds,
            )
        slot = self._clock.now() + seconds
        if seconds > 0:
            try:
                yield Wait(seconds, sleeper=self._clock)
            except BaseException:
                with self._lock:
                    heapq.heappush(self._returned, slot)
                raise
        return slot
