import math
from collections.abc import Callable
from functools import partial
from numbers import Number
from typing import Any

from typing_extensions import override

from anyretry._admission.call import Call
from anyretry._admission.contract import ASK_THE_STORE, title
from anyretry._admission.guard import Form, Gate
from anyretry._admission.outcome import is_response
from anyretry._admission.stateful import Setting, clock_setting
from anyretry._admission.waits import Waits
from anyretry._classify.http import status_of
from anyretry._errors import RateLimited, blame
from anyretry._events.event import error_type
from anyretry._events.log import logger, printable
from anyretry._guards.store import NO_TIME, Slots, Store, check_store, store_setting
from anyretry._values import checks
from anyretry._values.checks import Duration
from anyretry._waiting.clock import REAL, Clock

# A call that was queued counts as having started up to this share of a period earlier than it did.
# That makes up for late timers, and for time lost to a second limit.
_BACKDATING = 0.02


class RateLimit(Gate):
    """Spaces calls ``per / rate`` seconds apart. Callers wait their turn.

    When a call is throttled with a hint, such as ``Retry-After``, everybody pauses for that long.

    :param rate: Calls, or units of ``cost``, allowed in each period.
    :param per: The period, in seconds.
    :param burst: Calls, or units, that may start at once after a quiet spell.
    :param max_wait: A call that would wait longer, or past the deadline, raises
        :class:`RateLimited` at once. ``None``: no limit but the deadline.
    :param cost: Gets the call's own arguments, and gives the units that it uses, such as tokens.
    :param actual_cost: Gets the result, and gives the units really used, or ``None``.
    :param name: Its label in errors and events, and its key in a store.
    :param clock: A :class:`~anyretry.testing.VirtualClock`, for tests.
    :param store: A :class:`~anyretry.redis.RedisStore`, to share the limit with other workers.
    """

    kind = "rate_limit"
    rate = Setting[float](partial(checks.number, zero=False))
    per = Setting[float](partial(checks.seconds, zero=False))
    burst = Setting[int](checks.count)
    cost = Setting[Callable[..., float] | None](checks.function, optional=True)
    actual_cost = Setting[Callable[[Any], float | None] | None](checks.function, optional=True)
    clock = clock_setting()
    store = store_setting()

    def __init__(
        self,
        rate: float,
        per: Duration = 1,
        burst: int = 1,
        max_wait: Duration | None = None,
        *,
        cost: Callable[..., float] | None = None,
        actual_cost: Callable[[Any], float | None] | None = None,
        name: str | None = None,
        clock: Clock | None = None,
        store: Store | None = None,
    ) -> None:
        check_store(store, name, clock)
        self._slots: Slots | None = None  # With a store, these stand in for the timestamps.
        self._paid_at = self._real_pause = -math.inf
        super().__init__(
            rate=rate,
            per=per,
            burst=burst,
            max_wait=max_wait,
            cost=cost,
            actual_cost=actual_cost,
            name=name,
            clock=clock,
            store=store,
        )
        if store is not None and name is not None:
            self._slots, self._clock = store._slots(name, self), REAL
            self._joint.run(self.configure)

    def pause(self, seconds: Duration) -> None:
        """Admit nobody for this long. A pause that lasts longer already is kept."""
        self._joint.run(self._pause, checks.seconds("seconds", seconds), self._clock.now())
        self.changed()

    @override
    def reset(self) -> None:
        super().reset()
        if self._slots:
            self._change(self._slots.reset)

    @override
    def configure(self) -> None:
        interval, now = self.per / self.rate, self._clock.now()
        if self._paid_at > now:  # What is owed is paid off at the new rate.
            self._paid_at = now + (self._paid_at - now) * interval / self._interval
        self._interval: float = interval
        self._slack = (self.burst - 1) * interval
        if self._slots:
            self._slots.configure(interval, self._slack, _BACKDATING * self.per)

    @override
    def forget(self) -> None:
        # The generic cell rate algorithm: one timestamp says when the calls so far are paid for,
        # and letting a call start `slack` before then is what allows a burst.
        self._paid_at = -math.inf
        self._paused_until = -math.inf  # Kept apart, so that no refund can shorten a pause.

    @override
    def prepare(self, call: Call) -> None:
        if (cost := self.cost) is not None:
            try:
                call.notes[self] = _units("cost's result", cost(*call.args, **call.kwargs))
            except Exception as error:
                blame(error, f"the cost of {title(self, call.target)}")
                raise

    @override
    def delay(self, call: Call, now: float) -> float:
        if self._slots is not None:
            return self._slots.delay(call, self.spacing(call))
        if self._paused_until > now:
            return max(self._paused_until, self._paid_at - self._slack) - now
        owed = self._paid_at - now
        return (owed if owed > 0.0 else 0.0) - self._slack

    @override
    def _fetch(self, call: Call) -> Waits[None]:
        assert self._slots is not None
        return self._slots.fetch(call)

    @override
    def spacing(self, call: Call) -> float:
        return self._interval * call.notes.get(self, 1.0)  # type: ignore[no-any-return]

    @override
    def take(self, call: Call, now: float) -> None:
        if self._slots is not None:
            return self._slots.take(call, self.spacing(call))
        spacing = self._interval
        if call.notes or call.waited:
            spacing = self.spacing(call)
            now = max(now - min(call.waited, _BACKDATING * self.per), self._paused_until)
        self._paid_at = (self._paid_at if self._paid_at > now else now) + spacing

    @override
    def judge(self, call: Call) -> None:
        if call.hint and self in call.notes:
            # Only along with a pause. Without one, refunds would send refused calls ever faster.
            call.notes[self, "actual"] = 0.0
        elif (actual_cost := self.actual_cost) and _has_done_work(call):
            try:
                if (actual := actual_cost(call.result)) is not None:
                    call.notes[self, "actual"] = checks.number("actual_cost's result", actual)
            except Exception as error:  # The work is done, and raising would lose its result.
                logger.error(
                    "%s: actual_cost failed with %s; it must give a number, 0 or more, or None. "
                    "The estimate stands",
                    printable(title(self, call.target)),
                    error_type(error),
                )

    @override
    def release(self, call: Call, now: float) -> None:
        if call.hint:
            self._pause(call.hint, now)
        if call.notes and (actual := call.notes.pop((self, "actual"), None)) is not None:
            difference = actual * self._interval - self.spacing(call)
            if self._slots is None:
                self._paid_at = max(self._paid_at, now) + difference
            elif difference:
                self._slots.settle(difference)
            if difference < 0:
                self.changed()

    def _pause(self, seconds: float, now: float) -> None:
        if self._slots is None:
            self._paused_until = max(self._paused_until, now + seconds)
        else:
            self._slots.pause(seconds)

    def _paused_for(self) -> float:
        if self._slots is not None:
            return self._slots.paused_for
        return max(self._paused_until - self._clock.now(), 0.0)

    @override
    def refusal(self, call: Call, seconds: float | None) -> RateLimited:
        limit = f"allows {self.rate:g}{'' if self.cost else ' calls'} in {self.per:g} s"
        if (
            self._slots
            and self._slots.delay(call, self.spacing(call)) == ASK_THE_STORE
            and not seconds
        ):
            return RateLimited(f"{title(self, call.target)} {NO_TIME}")
        if self._paused_for():
            limit = "is paused"
        when = "" if seconds is None else f", in {seconds:.3g} s,"
        return RateLimited(
            f"{title(self, call.target)} {limit}, and this call's slot{when} is past max_wait "
            "or too near the deadline",
            seconds,
        )

    @override
    def is_idle(self, now: float) -> bool:
        return self._slots.is_idle if self._slots else max(self._paid_at, self._paused_until) <= now

    @override
    def snapshot(self) -> dict[str, Any]:
        paused_for = self._paused_for()
        figures = {"rate": self.rate / self.per, "queued": self.queued, "paused_for": paused_for}
        return super().snapshot() | figures

    @override
    def _estimates(self) -> bool:
        return self.actual_cost is not None

    @override
    def _minds_success(self) -> bool:
        return False

    @override
    def _time_changed(self, virtual: bool) -> None:
        if virtual:
            self._real_pause = self._paused_until
        super()._time_changed(virtual)
        self._paused_until = self._real_pause

    @override
    def _sees_every_call(self) -> bool:
        return self.cost is not None or self.actual_cost is not None

    @override
    def _obstacle(self, form: Form) -> str | None:
        if form == "a block" and self.cost is not None:
            return "RateLimit's cost, which needs arguments,"
        return None


def _units(name: str, value: object) -> float:
    if not isinstance(value, Number):  # It may be a piece of a prompt, so it is not shown.
        raise TypeError(f"{name} must be a number, not a {type(value).__name__}")
    return checks.number(name, value)


def _has_done_work(call: Call) -> bool:
    """Tell whether a call returned something that has a cost, even if the policy will retry it."""
    if not call.has_result or not (call.outcome == "ok" or call.is_unwanted):
        return False
    return not is_response(call.result) or (status_of(call.result) or 0) < 400
