"""One attempt on its way through the guards, and the callable that it is an attempt at."""

from collections.abc import Callable
from typing import Any, Literal, Protocol, TypeAlias

from anyretry._classify.matcher import Reason
from anyretry._events.event import Event, EventKind
from anyretry._events.listeners import Observer, is_heard, publish
from anyretry._scopes.retries import since_first_failure
from anyretry._scopes.scope import attempt_number
from anyretry._values.callables import Args, Kwargs, instance_of, name_of
from anyretry._waiting.clock import DEFAULT, Clock

Outcome: TypeAlias = Literal["ok", "error", "throttled", "cut_off", "nothing"]
Match: TypeAlias = tuple[Reason, Any]  # Why a policy would retry an error, and on what terms.
Step: TypeAlias = Callable[[], object]


class Budget(Protocol):
    def _withdraw(self) -> bool: ...
    def _refund(self) -> None: ...


class Listing(Protocol):
    """What guards need of the policy that lists them."""

    @property
    def name(self) -> str | None: ...
    @property
    def on_event(self) -> Observer | None: ...
    @property
    def budget(self) -> Budget | None: ...
    @property
    def allow_spent_arguments(self) -> bool: ...
    @property
    def retry_on_result(self) -> Callable[[Any], object] | None: ...
    @property
    def _clock(self) -> Clock: ...
    def _match(self, error: BaseException, attempt: int) -> Match | None: ...
    def _pause_for(self, outcome: object, match: Match | None, is_unwanted: bool) -> float: ...


class Target:
    """The callable that guards protect, and the policy that lists them, if one does."""

    __slots__ = ("fn", "is_async", "policy")

    def __init__(self, fn: Any, is_async: bool, policy: Listing | None = None) -> None:
        self.fn = fn
        self.is_async = is_async
        self.policy = policy

    @property
    def name(self) -> str:
        return (self.policy and self.policy.name) or name_of(self.fn)

    def emit(
        self,
        kind: EventKind,
        name: str | None,
        args: Args = (),
        kwargs: Kwargs | None = None,
        error: BaseException | None = None,
        reason: str | None = None,
        delay: float | None = None,
    ) -> None:
        on_event = self.policy.on_event if self.policy else None
        if on_event or is_heard(kind, reason):
            event = Event(
                kind,
                name or self.name,
                attempt_number(),
                delay,
                error=error,
                reason=reason,
                instance=instance_of(self.fn, args),
                args=args,
                kwargs={} if kwargs is None else kwargs,
                elapsed=since_first_failure(),
            )
            publish(event, on_event, self.policy._clock if self.policy else DEFAULT)


class Call:
    """One attempt, as a :class:`Gate` sees it. It is hashable, and equal only to itself."""

    __slots__ = (
        *("args", "cleanups", "deferred", "gates", "held", "hint", "kwargs", "notes", "outcome"),
        *("result", "started", "target", "waited"),
        "__dict__",  # For the rest, which most calls never set.
    )

    started: float
    """The ``now`` at which it was admitted."""
    answered: float | None = None
    """For a generator, the ``now`` of its first item."""
    error: BaseException | None = None
    """What it raised. This is cleared once the gates have been told."""

    ruling: Match | None = None  # What the policy makes of the error.
    gates: tuple[Any, ...]
    is_watched = False  # One of its gates wants to judge even a plain success.
    has_result = True  # A block or a generator has none.
    is_unwanted = False  # The policy would retry the result.
    is_copy = False  # An extra copy of a hedged call, which starts at once or not at all.
    has_lost = False  # Another copy has won.

    def __init__(self, target: Target, args: Args, kwargs: Kwargs) -> None:
        self.target = target
        self.args = args
        """Its positional arguments, with a method's ``self`` first."""
        self.kwargs = kwargs
        """Its keyword arguments."""
        self.notes: dict[object, Any] = {}
        """A place for a gate to keep something about this call, with itself as the key."""
        self.waited = 0.0
        """The seconds for which it was queued."""
        self.outcome: Outcome = "nothing"
        """How it ended: ``"ok"``, ``"error"``, ``"throttled"``, ``"cut_off"`` if its caller stopped
        waiting, or ``"nothing"`` if the end says nothing about the backend."""
        self.result: Any = None
        """What it returned."""
        self.hint = 0.0
        """If it was throttled, the seconds for which everybody should pause."""
        self.held: tuple[Any, ...] = ()  # The gates that have yet to be released.
        self.deferred: tuple[Step, ...] = ()
        self.cleanups: tuple[Step, ...] = ()  # For its very end. They may be run twice.

    @property
    def match(self) -> Match | None:
        """The ruling, if it makes the error one that the policy retries."""
        return None if self.ruling is None or self.ruling[1].is_exclusion else self.ruling

    def defer(self, step: Step) -> None:
        """From ``take`` or ``release``, have ``step()`` run as soon as the lock is let go."""
        self.deferred += (step,)

    def run_deferred(self) -> None:
        steps, self.deferred = self.deferred, ()
        for step in steps:
            step()
