"""Guards as decorators, and the base class of those that admit calls."""

from collections.abc import Callable, Sequence
from typing import Any, Literal, TypeAlias, TypeVar

from anyretry._admission.call import Target
from anyretry._admission.contract import Contract
from anyretry._admission.passage import Passage
from anyretry._admission.plan import Plan
from anyretry._admission.stateful import Setting, Stateful
from anyretry._values.callables import STREAMS, Function, Kind, kind_of
from anyretry._wrapping.relay import relay
from anyretry._wrapping.wrapper import Wrapper, decorate

F = TypeVar("F", bound=Callable[..., Any])
Form: TypeAlias = Literal["a block", "a generator", "an async generator"]


class Guard(Stateful):
    """A decorator, and an entry in a policy's ``guards``."""

    def __call__(self, fn: F, /) -> F:
        return decorate(fn, self._apply, f"@{type(self).__name__}(...)")  # type: ignore[no-any-return]

    def _apply(self, fn: Function) -> Function:
        guards, fn = unstack([self], fn)
        kind = kind_of(fn)
        target = Target(fn, kind in (Kind.ASYNC, Kind.ASYNC_GENERATOR))
        plan = Plan(guards, target.is_async, False)
        if kind not in STREAMS:
            return plan.wrap(fn, target)
        check_form(guards, "an async generator" if target.is_async else "a generator")
        return relay(kind, lambda args, kwargs: Passage(plan, target, args, kwargs))

    def _join(self, plan: Plan) -> None:
        raise NotImplementedError

    def _obstacle(self, form: Form) -> str | None:
        """Name what keeps it from working on something other than a function, if anything does."""
        return None


class Gate(Contract, Guard):
    """The base class of guards that admit calls. Subclass it to write your own.

    Only :meth:`delay` is required. It, :meth:`take` and :meth:`release` run under a lock that is
    shared with the gates beside it, so they need no lock of their own, and must not wait or log.
    The queue, deadlines, priorities and cancellation are all taken care of.

    :param name: Its label in errors and events.
    :param max_wait: Seconds for which it may block a call. ``None``: no limit but the deadline.
    """

    def __init__(self, **settings: Any) -> None:
        if type(self).kind is None:  # The built-in gates each name all of their settings.
            settings.setdefault("name", None)
            if isinstance(type(self).max_wait, Setting):
                settings.setdefault("max_wait", None)
        super().__init__(**settings)

    def _join(self, plan: Plan) -> None:
        plan.gates += (self,)


def unstack(listed: Sequence[Guard], fn: Function) -> tuple[tuple[Guard, ...], Function]:
    """Take off the guards that directly decorate a function, and add them to a list."""
    guards = list(listed)
    while issubclass(type(fn), Wrapper):
        wrapper: Any = fn
        if not isinstance(guard := getattr(wrapper._self_build, "__self__", None), Guard):
            break
        guards.append(guard)
        fn = wrapper.__wrapped__
    return tuple(dict.fromkeys(guards)), fn


def check_form(guards: Sequence[Guard], form: Form) -> None:
    for guard in guards:
        if obstacle := guard._obstacle(form):
            raise cannot_honour(obstacle, form)


def cannot_honour(setting: str, form: str) -> TypeError:
    return TypeError(
        f"{setting} cannot work on {form}; leave it out here, or move the work into a function"
    )
