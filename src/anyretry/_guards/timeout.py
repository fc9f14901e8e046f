import contextvars
import threading
from concurrent.futures import Future
from functools import partial
from types import CoroutineType
from typing import Any, Literal

from typing_extensions import override

from anyretry._base import checks
from anyretry._base.callables import Args, Function, Kwargs
from anyretry._base.checks import Duration
from anyretry._base.clock import REAL, deadline_in
from anyretry._base.errors import AttemptTimeout
from anyretry._base.flag import Flag
from anyretry._base.loops import within
from anyretry._base.scope import Frame, raise_if_cancelled
from anyretry._guards.bulkhead import Bulkhead
from anyretry._guards.gate import hidden_coroutine
from anyretry._guards.guard import Guard, Site
from anyretry._guards.waits import patience

_SYNC_MODES = ("cooperative", "abandon")


class Timeout(Guard):
    """Cancels an async attempt that runs too long, and raises :class:`AttemptTimeout`.

    :param seconds: The limit for each attempt. A nearer deadline shortens it.
    :param sync: What to do for sync code, which Python cannot stop. ``"cooperative"`` only sets
        :func:`time_left`. ``"abandon"`` runs the attempt in a thread, and stops waiting for it.
    :param name: Its label in errors and events.
    """

    def __init__(
        self,
        seconds: Duration,
        sync: Literal["cooperative", "abandon"] | None = None,
        *,
        name: str | None = None,
    ) -> None:
        self.seconds = checks.seconds("seconds", seconds, zero=False)
        self.sync = None if sync is None else checks.choice("sync", sync, _SYNC_MODES)
        super().__init__(seconds=seconds, sync=sync, name=name)

    @override
    def _check_inside(self, outer: Guard) -> None:
        if self.sync == "abandon" and isinstance(outer, Bulkhead):
            raise ValueError(
                'list the Bulkhead after Timeout(sync="abandon"), '
                "so that an abandoned thread keeps its place until it ends"
            )

    @override
    def _wrap(self, call: Function, site: Site) -> Function:
        async def timed(*args: Any, **kwargs: Any) -> Any:
            seconds = patience(self.seconds)
            frame = self._open_frame(site)
            try:
                timed_out = partial(self._timed_out, seconds, site, args)
                return await within(seconds, call(*args, **kwargs), timed_out)
            finally:
                frame.close()

        def cooperative(*args: Any, **kwargs: Any) -> Any:
            frame = self._open_frame(site)
            try:
                result = call(*args, **kwargs)
            finally:
                frame.close()
            if type(result) is CoroutineType:
                raise hidden_coroutine(result, site)
            return result

        def abandoning(*args: Any, **kwargs: Any) -> Any:
            raise_if_cancelled()
            seconds = patience(self.seconds)
            outcome = _run_in_thread(cooperative, args, kwargs, seconds)
            try:
                if outcome.done():
                    return outcome.result()
            finally:
                del outcome  # It holds the error, whose traceback will hold this frame.
            raise self._timed_out(seconds, site, args)

        if site.is_async:
            return timed
        if self.sync is None:
            raise TypeError(
                f"Timeout cannot stop {site.name}, which is sync. Pass sync='cooperative' and give "
                "time_left() to the client, or sync='abandon' to leave it running in a thread"
            )
        return cooperative if self.sync == "cooperative" else abandoning

    def _timed_out(self, seconds: float, site: Site, args: Args) -> AttemptTimeout:
        by_deadline = seconds < self.seconds
        when = "at the deadline, after" if by_deadline else "after"
        error = AttemptTimeout(f"{self._title(site)} gave up on an attempt {when} {seconds:.3g} s")
        error.by_deadline = by_deadline
        site.emit("timeout", self.name, args, error)
        return error

    def _open_frame(self, site: Site) -> Frame:
        raise_if_cancelled()
        return Frame(deadline=deadline_in(self.seconds, REAL, in_loop=site.is_async))


def _run_in_thread(call: Function, args: Args, kwargs: Kwargs, seconds: float) -> Future[Any]:
    """Start a call, and wait up to `seconds` for it."""
    done = Flag()

    def run(outcome: Future[Any]) -> None:
        try:
            outcome.set_result(call(*args, **kwargs))
        except BaseException as error:
            outcome.set_exception(error)
        finally:
            del outcome
            done.set()

    future: Future[Any] = Future()
    # A daemon of its own: in a pool, hung calls would starve the next ones and hold up the exit.
    context = contextvars.copy_context()
    threading.Thread(
        target=context.run, args=(run, future), name="anyretry-timeout", daemon=True
    ).start()
    REAL.sleep(seconds, (done,))
    return future
