"""What every guard has in common, and what it knows of the place where it is applied."""

from collections.abc import Callable, Sequence
from itertools import combinations
from typing import Any, ClassVar, Protocol, TypeVar

from anyretry._admission.budget import RetryBudget
from anyretry._admission.stateful import Stateful
from anyretry._classify.matcher import Matcher
from anyretry._events.event import Event, EventKind
from anyretry._events.listeners import Observer, is_heard, publish
from anyretry._scopes.scope import attempt_number
from anyretry._values import checks
from anyretry._values.callables import Args, Function, Kind, instance_of, kind_of, name_of
from anyretry._wrapping.wrapper import Wrapper, decorate

F = TypeVar("F", bound=Callable[..., Any])


class Listing(Protocol):
    """What a guard needs of the policy that lists it."""

    @property
    def name(self) -> str | None: ...
    @property
    def on_event(self) -> Observer | None: ...
    @property
    def budget(self) -> RetryBudget | None: ...
    @property
    def allow_spent_arguments(self) -> bool: ...
    @property
    def retry_on_result(self) -> Callable[[Any], object] | None: ...
    @property
    def _retry_on(self) -> Matcher: ...


class Target:
    """The callable that a guard protects, and the policy that lists it, if one does."""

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
        error: BaseException | None = None,
        reason: str | None = None,
    ) -> None:
        on_event = self.policy.on_event if self.policy else None
        if on_event or is_heard(kind, reason):
            event = Event(
                kind,
                name or self.name,
                attempt_number(),
                error=error,
                reason=reason,
                instance=instance_of(self.fn, args),
            )
            publish(event, on_event)


class Guard(Stateful):
    """A decorator, and an entry in a policy's ``guards``."""

    # Whether it needs a function to call, or can also stand around a block or a generator.
    _owns_the_call: ClassVar[bool] = True

    def __init__(self, *, name: str | None, **settings: Any) -> None:
        self.name = checks.label("name", name)
        super().__init__(**settings, name=name)

    def __call__(self, fn: F, /) -> F:
        check_order([self], fn)
        return decorate(fn, self._apply, f"@{type(self).__name__}(...)")  # type: ignore[no-any-return]

    def _apply(self, fn: Function) -> Function:
        kind = kind_of(fn)
        if kind not in (Kind.PLAIN, Kind.ASYNC):
            raise cannot_honour(type(self).__name__, "a generator")
        return self._wrap(fn, Target(fn, kind is Kind.ASYNC))

    def _wrap(self, call: Function, target: Target) -> Function:
        """Return `call` with this guard around it."""
        raise NotImplementedError

    def _check_inside(self, outer: "Guard") -> None:
        """Raise if this guard cannot do its job inside that one."""

    def _stays_open_for(self) -> float:
        """Give the seconds for which every call is sure to be rejected."""
        return 0.0

    def _title(self, target: Target) -> str:
        kind = type(self).__name__
        return f"{kind} {self.name!r}" if self.name else f"{kind} on {target.name}"


def cannot_honour(setting: str, form: str) -> TypeError:
    return TypeError(
        f"{setting} cannot work on {form}; leave it out here, or move the work into a function"
    )


def check_order(listed: Sequence[Guard], fn: object = None) -> None:
    """Check guards, outermost first, along with any that already decorate `fn`."""
    guards = list(listed)
    while isinstance(fn, Wrapper):
        if isinstance(guard := getattr(fn._self_build, "__self__", None), Guard):
            guards.append(guard)
        fn = fn.__wrapped__
    for outer, inner in combinations(guards, 2):
        inner._check_inside(outer)
