"""Gates: the guards that admit a call, and later hear how it went."""

from collections.abc import Coroutine
from types import CoroutineType
from typing import Any, Generic, TypeVar

from typing_extensions import override

from anyretry._admission.guard import Guard, Site
from anyretry._admission.tickets import Permits
from anyretry._admission.waits import Waits, await_through, wait_through
from anyretry._errors import Rejected, unawaited
from anyretry._scopes.scope import current_frame
from anyretry._values.callables import STREAMS, Args, Function, Kind, kind_of
from anyretry._wrapping.relay import relay

Ticket = TypeVar("Ticket")


class Gate(Guard, Generic[Ticket]):
    """Subclasses hold the rules, and never wait. Each ticket is handed back exactly once."""

    _owns_the_call = False

    def _try_enter(self) -> Ticket | None:
        """Give a ticket if that takes no waiting and no explaining."""
        raise NotImplementedError

    def _enter(self, site: Site) -> Waits[Ticket]:
        """Give a ticket after any number of waits, or raise `Rejected`."""
        raise NotImplementedError

    def _exit(self, ticket: Ticket, site: Site, error: BaseException | None, result: Any) -> None:
        """Take a ticket back, with the call's outcome."""

    def _progress(self, ticket: Ticket, site: Site) -> Ticket:
        """Hear of a stream's first item, and give the ticket for the rest of it."""
        return ticket

    def _admit(self, site: Site, args: Args) -> Waits[Ticket]:
        try:
            return (yield from self._enter(site))
        except Rejected as error:
            site.emit("rejected", self.name, args, error)
            raise

    @override
    def _apply(self, fn: Function) -> Function:
        if (kind := kind_of(fn)) not in STREAMS:
            return super()._apply(fn)
        site = Site(fn, kind is Kind.ASYNC_GENERATOR)
        return relay(fn, kind, lambda args, kwargs: Permits([self], site, args, kwargs))

    @override
    def _wrap(self, call: Function, site: Site) -> Function:
        try_enter, leave = self._try_enter, self._exit

        def gated(*args: Any, **kwargs: Any) -> Any:
            cancels = current_frame().cancels
            if (cancels and any(cancels)) or (ticket := try_enter()) is None:
                ticket = wait_through(self._admit(site, args))
            try:
                result = call(*args, **kwargs) if kwargs else call(*args)
                if type(result) is CoroutineType:
                    raise hidden_coroutine(result, site)
            except BaseException as error:
                leave(ticket, site, error, None)
                raise
            leave(ticket, site, None, result)
            return result

        async def async_gated(*args: Any, **kwargs: Any) -> Any:
            cancels = current_frame().cancels
            if (cancels and any(cancels)) or (ticket := try_enter()) is None:
                ticket = await await_through(self._admit(site, args))
            try:
                result = await (call(*args, **kwargs) if kwargs else call(*args))
            except BaseException as error:
                leave(ticket, site, error, None)
                raise
            leave(ticket, site, None, result)
            return result

        return async_gated if site.is_async else gated


def hidden_coroutine(coroutine: Coroutine[Any, Any, Any], site: Site) -> TypeError:
    return unawaited(
        coroutine,
        f"{site.name} returned a coroutine, but a guard must know beforehand that a call is async; "
        "make it an `async def`, or use `await policy.acall(...)`",
    )
