import threading
from collections.abc import Iterable
from typing import Any, Self

from anyretry._errors import Aborted, mark_final
from anyretry._values import checks
from anyretry._values.checks import Duration
from anyretry._waiting.latch import Latch
from anyretry._waiting.timers import TIMERS


def raise_if_set(latches: Iterable[Latch]) -> None:
    """Raise the cancellation of the first of these tokens' latches that is set."""
    for latch in latches:
        if latch.state:
            reason = latch.state["reason"]
            if not isinstance(reason, BaseException):
                raise Aborted(reason)
            # Many calls raise this one object, so it must keep nothing of the call before.
            try:
                raise reason.with_traceback(None)
            finally:
                reason.__context__ = None


class CancelToken:
    """Stops retries and waits, in threads, asyncio and trio alike.

    Give it to a policy or a :class:`scope` as ``cancel=``. Once it is cancelled, sleepers wake and
    no attempt starts. An attempt that is already running is left to finish.

    :param parents: Tokens that cancel this one when they are cancelled.
    """

    _parents: tuple["CancelToken", ...] = ()

    def __init__(self, *parents: "CancelToken") -> None:
        for parent in parents:
            if not isinstance(parent, CancelToken):
                raise TypeError(f"a CancelToken's parents must be CancelTokens, not {parent!r}")
        self._latch = Latch()
        self._parents = parents  # Held, so that a grandparent's cancel always finds its way here.
        for parent in parents:
            self._latch.follow(parent._latch)

    def cancel(self, reason: object = None) -> None:
        """Cancel, from any thread, event loop or signal handler. The first cancel wins.

        :param reason: An exception for the stopped calls to raise. Anything else becomes the
            ``reason`` of an :class:`Aborted`.
        """
        if isinstance(reason, BaseException) and not self.cancelled:
            mark_final(reason)
        self._latch.set(reason)

    def cancel_after(self, seconds: Duration, reason: object = None) -> None:
        """Cancel once ``seconds`` of real time have passed."""
        if delay := checks.seconds("seconds", seconds, infinite=True):
            TIMERS.add(delay, self._expire, reason)
        else:
            self.cancel(reason)

    def _expire(self, reason: object) -> None:
        if getattr(self.cancel, "__func__", None) is CancelToken.cancel:
            self.cancel(reason)
        else:  # An override may block or exit, and one thread serves every token's timer.
            threading.Thread(target=self.cancel, args=(reason,), daemon=True).start()

    @property
    def cancelled(self) -> bool:
        """Whether this token or one of its parents was cancelled."""
        return bool(self._latch.state)

    @property
    def reason(self) -> object:
        """What the first ``cancel()`` was given, or ``None``."""
        return self._latch.state.get("reason")

    def raise_if_cancelled(self) -> None:
        """Raise what a stopped call would raise. Long attempts can call this between steps."""
        raise_if_set((self._latch,))

    def __del__(self) -> None:
        for parent in self._parents:
            self._latch.unfollow(parent._latch)

    def __repr__(self) -> str:
        return f"<CancelToken {'cancelled' if self.cancelled else 'not cancelled'}>"

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (), (self.reason,) if self.cancelled else None

    def __setstate__(self, state: tuple[object]) -> None:
        self.cancel(*state)

    def __deepcopy__(self, memo: object) -> Self:
        return self
