import math
from typing import Any

from typing_extensions import override

from anyretry._admission.call import Call
from anyretry._admission.contract import title
from anyretry._admission.guard import Gate
from anyretry._admission.stateful import clock_setting
from anyretry._errors import RateLimited
from anyretry._guards.adaptive_rate.pace import Pace
from anyretry._values.checks import Duration
from anyretry._waiting.clock import Clock

# After this many seconds with no call, most quotas are full again, and the rate is stale.
_STALE = 60.0


class AdaptiveRate(Gate):
    """Finds a quota that you do not know, and paces calls just under it.

    It delays nothing until the backend throttles. When a call is throttled with a hint, such as
    ``Retry-After``, everybody pauses for that long.

    :param max_wait: A call that would wait longer, or past the deadline, raises
        :class:`RateLimited`. ``None``: no limit but the deadline.
    :param name: Its label in errors and events.
    :param clock: A :class:`~anyretry.testing.VirtualClock`, for tests.
    """

    kind = "adaptive_rate"
    clock = clock_setting()

    def __init__(
        self,
        max_wait: Duration | None = None,
        *,
        name: str | None = None,
        clock: Clock | None = None,
    ) -> None:
        super().__init__(max_wait=max_wait, name=name, clock=clock)

    @property
    def rate(self) -> float | None:
        """The calls a second that it now allows, or ``None`` while it is not pacing them."""
        rate = self._pace.rate(self._clock.now())
        return None if rate == math.inf else rate

    @override
    def forget(self) -> None:
        self._pace = Pace()
        self._paused_until = -math.inf

    @override
    def delay(self, call: Call, now: float) -> float:
        return max(self._paused_until - now, self._pace.delay(now))

    @override
    def spacing(self, call: Call) -> float:
        # The rate may well double while a queue drains, and a call that would then have made it in
        # time must not be refused.
        return 1 / (2 * self._pace.rate(self._clock.now()))

    @override
    def take(self, call: Call, now: float) -> None:
        call.notes[self] = self._pace, self._pace.start(now, call.waited)

    @override
    def release(self, call: Call, now: float) -> None:
        if call.outcome == "throttled" and (taken := call.notes.pop(self, None)):
            pace, ticket = taken  # After a reset, this is the pace that was forgotten.
            pace.refused(ticket, now, call.hint)
            self._paused_until = max(self._paused_until, now + call.hint)

    @override
    def refusal(self, call: Call, seconds: float | None) -> RateLimited:
        rate = self.rate
        is_paused = rate is None or self._paused_until > self._clock.now()
        limit = "is paused" if is_paused else f"now allows {rate:.3g} calls a second"
        when = "" if seconds is None else f", in {seconds:.3g} s,"
        return RateLimited(
            f"{title(self, call.target)} {limit}, and this call's slot{when} is past max_wait "
            "or too near the deadline",
            seconds,
        )

    @override
    def is_idle(self, now: float) -> bool:
        return self._paused_until <= now and self._pace.quiet_for(now) >= _STALE

    @override
    def snapshot(self) -> dict[str, Any]:
        paused_for = max(self._paused_until - self._clock.now(), 0.0)
        figures = {"rate": self.rate, "queued": self.queued, "paused_for": paused_for}
        return super().snapshot() | figures
