from typing import Any, Self

from anyretry._base import checks
from anyretry._base.checks import Duration
from anyretry._base.errors import Aborted, final
from anyretry._base.flag import Flag
from anyretry._base.timers import TIMERS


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
        self._flag = Flag()
        self._parents = parents  # Held, so that a grandparent's cancel always finds its way here.
        for parent in parents:
            self._flag.follow(parent._flag)

    def cancel(self, reason: object = None) -> None:
        """Cancel, from any thread, event loop or signal handler. The first cancel wins.

        :param reason: An exception for the stopped calls to raise. Anything else becomes the
            ``reason`` of an :class:`Aborted`.
        """
        if isinstance(reason, BaseException) and not self.cancelled:
            final(reason)
        self._flag.set(reason)

    def cancel_after(self, seconds: Duration, reason: object = None) -> None:
        """Cancel once ``seconds`` of real time have passed."""
        if delay := checks.seconds("seconds", seconds, infinite=True):
            TIMERS.add(delay, self.cancel, reason)
        else:
            self.cancel(reason)

    @property
    def cancelled(self) -> bool:
        """Whether this token or one of its parents was cancelled."""
        return bool(self._flag.state)

    @property
    def reason(self) -> object:
        """What the first ``cancel()`` was given, or ``None``."""
        return self._flag.state.get("reason")

    def raise_if_cancelled(self) -> None:
        """Raise what a stopped call would raise. Long attempts can call this between steps."""
        if self._flag.state:
            reason = self.reason
            if isinstance(reason, BaseException):
                raise reason.with_traceback(None)  # Or else it would grow with every raise.
            raise Aborted(reason)

    def __del__(self) -> None:
        for parent in self._parents:
            self._flag.unfollow(parent._flag)

    def __repr__(self) -> str:
        return f"<CancelToken {'cancelled' if self.cancelled else 'not cancelled'}>"

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (), (self.reason,) if self.cancelled else None

    def __setstate__(self, state: tuple[object]) -> None:
        self.cancel(*state)

    def __deepcopy__(self, memo: object) -> Self:
        return self
