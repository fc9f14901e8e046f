"""Gates: the guards that admit a call, and later hear how it went."""

from collections.abc import Coroutine
from types import CoroutineType
from typing import Any, Generic, TypeVar

from typing_extensions import override

from anyretry._admission.guard import Guard, Target
from anyretry._admission.tickets import Tickets
from anyretry._admission.waits import Waits, await_through, wait_through
from anyretry._errors import Rejected, unawaited
from anyretry._scopes.scope import current_level
from anyretry._values.callables import STREAMS, Args, Function, Kind, kind_of
from anyretry._wrapping.relay import relay

Ticket = TypeVar("Ticket")


class Gate(Guard, Generic[Ticket]):
    """Subclasses hold the rules, and never wait. Each ticket is handed back exactly once."""

    _owns_the_call = False

    def _try_enter(self) -> Ticket | None:
        """Give a ticket if that takes no waiting and no explaining."""
        raise NotImplementedError

    def _enter(self, target: Target) -> Waits[Ticket]:
        """Give a ticket after any number of waits, or raise `Rejected`."""
        raise NotImplementedError

    def _exit(
        self, ticket: Ticket, target: Target, error: BaseException | None, result: Any
    ) -> None:
        """Take a ticket back, with the call's outcome."""

    def _progress(self, ticket: Ticket, target: Target) -> Ticket:
        """Hear of a stream's first item, and give the ticket for the rest of it."""
        return ticket

    def _admit(self, target: Target, args: Args) -> Waits[Ticket]:
        try:
            return (yield from self._enter(target))
        except Rejected as error:
            target.emit("rejected", self.name, args, error)
            raise

    @override
    def _apply(self, fn: Function) -> Function:
        if (kind := kind_of(fn)) not in STREAMS:
            return super()._apply(fn)
        target = Target(fn, kind is Kind.ASYNC_GENERATOR)
        return relay(fn, kind, lambda args, kwargs: Tickets([self], target, args, kwargs))

    @override
    def _wrap(self, call: Function, target: Target) -> Function:
        try_enter, leave = self._try_enter, self._exit

        def gated(*args: Any, **kwargs: Any) -> Any:
            cancels = current_level().cancels
            if (cancels and any(cancels)) or (ticket := try_enter()) is None:
                ticket = wait_through(self._admit(target, args))
            try:
                result = call(*args, **kwargs) if kwargs else call(*args)
                if type(result) is CoroutineType:
                    raise hidden_coroutine(result, target)
            except BaseException as error:
                leave(ticket, target, error, None)
                raise
            leave(ticket, target, None, result)
            return result

        async def async_gated(*args: Any, **kwargs: Any) -> Any:
            cancels = current_level().cancels
            if (cancels and any(cancels)) or (ticket := try_enter()) is None:
                ticket = await await_through(self._admit(target, args))
            try:
                result = await (call(*args, **kwargs) if kwargs else call(*args))
            except BaseException as error:
                leave(ticket, target, error, None)
                raise
            leave(ticket, target, None, result)
            return result

        return async_gated if target.is_async else gated


def hidden_coroutine(coroutine: Coroutine[Any, Any, Any], target: Target) -> TypeError:
    return unawaited(
        coroutine,
        f"{target.name} returned a coroutine, but a guard must know beforehand that a call is "
        "async; make it an `async def`, or use `await policy.acall(...)`",
    )
