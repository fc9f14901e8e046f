"""What is known of one call so far, and the events that tell of it."""

from typing import Any

from anyretry._admission.contract import Contract
from anyretry._classify.matcher import Reason
from anyretry._events.event import Event, EventKind
from anyretry._events.listeners import is_heard, publish
from anyretry._retry.settings import Settings
from anyretry._retry.terms import Terms
from anyretry._scopes.scope import Level, cancel_latches
from anyretry._values.callables import Args, Kwargs, instance_of, name_of
from anyretry._waiting.clock import Deadline, deadline_in
from anyretry._waiting.latch import Latch


class Record:
    __slots__ = (
        *("args", "attempt", "cancel_requests", "cancels", "deadline", "delay", "dropped"),
        *("failed_at", "fn", "gates", "idempotent", "is_async", "is_over", "kwargs", "level"),
        *("matched_by", "policy", "repair_for", "tallies", "terms", "waited"),
    )

    def __init__(
        self, policy: Settings, fn: Any, args: Args, kwargs: Kwargs, is_async: bool
    ) -> None:
        self.policy = policy
        self.fn = fn
        self.args = args
        self.kwargs = kwargs
        self.is_async = is_async
        self.idempotent = policy.idempotent
        self.deadline: Deadline | None = None
        if policy.max_time is not None:
            self.deadline = deadline_in(policy.max_time, policy._clock, in_loop=is_async)

        # The running attempt
        self.attempt = 1
        self.level: Level | None = None
        self.cancel_requests = 0  # How many the task was known to have before it.

        # The failures so far
        self.failed_at: float | None = None  # When the first came.
        self.waited = 0.0
        self.tallies: dict[Terms, tuple[int, float]] = {}  # How many, and the latest backoff.
        self.matched_by: Reason | None = None  # Why the last error was retryable.
        self.terms = policy._terms  # Those that govern the last failure.
        self.gates: tuple[Contract, ...] = ()  # Those that it went through.

        # The sleep before the next attempt
        self.delay: float | None = None  # Its length, if one is planned.
        self.cancels: tuple[Latch, ...] = ()  # What ends it early.
        self.dropped: list[Any] | None = None  # HTTP responses to close before it.
        self.is_over = False  # Cancelled, with only those left to close.
        self.repair_for: Event | None = None  # All that holds an error through it.

    def restart(self) -> None:
        """Forget the failures so far, as a stream does that has made progress."""
        self.attempt, self.waited, self.failed_at, self.tallies = 1, 0.0, None, {}
        if (seconds := self.policy.max_time) is not None:
            self.deadline = deadline_in(seconds, self.policy._clock, in_loop=self.is_async)

    def cancel_latches(self) -> tuple[Latch, ...]:
        own = self.policy.cancel
        return cancel_latches() if own is None else (own._latch, *cancel_latches())

    def emit(
        self,
        kind: EventKind,
        error: BaseException | None = None,
        result: object = None,
        reason: str | None = None,
    ) -> Event | None:
        """Publish an event, and give it back if `before_retry` will want it."""
        policy = self.policy
        wanted = kind == "retry" and self.terms.before_retry is not None
        if not wanted and policy.on_event is None and not is_heard(kind, reason, self.waited):
            return None
        elapsed = 0.0 if self.failed_at is None else policy._clock.now() - self.failed_at
        event = Event(
            kind,
            policy.name or name_of(self.fn),
            self.attempt,
            self.delay if kind == "retry" else None,
            self.waited,
            error,
            result,
            reason,
            instance_of(self.fn, self.args),
            self.args,
            self.kwargs,
            max(elapsed, self.waited),  # An event loop may sleep by a clock of its own.
        )
        publish(event, policy.on_event, policy._clock)
        return event if wanted else None
