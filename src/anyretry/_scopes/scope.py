"""The limits that reach down through nested calls, tasks and threads."""

import math
import threading
import weakref
from collections.abc import Callable, Sequence
from contextvars import ContextVar
from typing import Any

from anyretry._scopes.token import CancelToken
from anyretry._values import checks
from anyretry._values.checks import Duration
from anyretry._waiting.clock import Clock, Deadline, deadline_in
from anyretry._waiting.forks import repair_after_fork
from anyretry._waiting.latch import Latch

_ALWAYS = (True,)
_MOST_TOKENS_SUMMED = 16

# What `testing.inject` has set going. This very list is the `alarms` of every quiet level, so the
# first-try paths learn of it, in all threads, with no test of their own.
injections: list[Callable[..., Any]] = []


class Allowance:
    """What is left of a scope's `total_retries`."""

    def __init__(self, retries: int) -> None:
        self.left = retries
        self._after_fork()
        repair_after_fork(self)

    def _after_fork(self) -> None:
        self._lock = threading.RLock()

    def add(self, change: int) -> bool:
        with self._lock:
            if self.left + change < 0:
                return False
            self.left += change
            return True


class Node(weakref.ref["Level"]):
    """What the context holds of a `Level`: its limits, and a weak reference to it.

    They hold while `node.open and node()`. A signal handler's exception can keep a level from being
    closed, but not from being dropped. A `__del__` would not do: it swallows such exceptions.

    `cancels` and `alarms` sum up the whole chain for the first-try paths: while none of them is
    true, no token is cancelled, and (for `alarms`) no retry is running and no fault is injected.
    They may raise a false alarm. The functions below give the exact answers.
    """

    __slots__ = (
        *("alarms", "allowance", "attempt", "cancels", "deadline"),
        *("latch", "open", "parent", "priority", "shield", "token"),
    )

    alarms: Sequence[object]
    allowance: Allowance | None
    attempt: int | None
    cancels: tuple[object, ...]
    deadline: Deadline | None
    latch: Latch
    open: bool
    parent: "Node"
    priority: int | None
    shield: bool
    token: CancelToken | None

    def shields(self) -> bool:
        """A closed shield still covers the tasks that outlive it. One that was dropped does not."""
        # The reference is read first, since a level is closed before it goes.
        return self.shield and (self() is not None or not self.open)


class Level:
    """One scope or attempt, current from its creation until it is closed or dropped."""

    __slots__ = ("__weakref__", "_node")

    def __init__(
        self,
        attempt: int | None = None,
        token: CancelToken | None = None,
        deadline: Deadline | None = None,
        allowance: Allowance | None = None,
        shield: bool = False,
        priority: int | None = None,
    ) -> None:
        parent = current_level()
        while parent is not ROOT and not (parent.open and parent()) and not parent.shields():
            parent = parent.parent  # Or a task that keeps respawning would grow the chain for ever.
        self._node = node = Node(self)
        node.parent = parent
        node.attempt = attempt
        node.token = token
        node.deadline = deadline
        node.allowance = allowance
        node.shield = shield
        node.priority = priority
        node.open = True
        cancels = parent.cancels  # Even under a shield, which may be dropped.
        if token is not None:
            # A copy at every depth would take quadratic memory.
            is_deep = len(cancels) >= _MOST_TOKENS_SUMMED
            cancels = _ALWAYS if is_deep else (*cancels, token._latch.state)
            # Sleepers watch this, not the token, so that closing the level lets go of them.
            node.latch = Latch()
            node.latch.follow(token._latch)
        node.cancels = cancels
        retrying = parent.alarms is _ALWAYS if attempt is None else attempt > 1
        node.alarms = _ALWAYS if retrying else (*cancels, injections) if cancels else injections
        try:
            _current.set(node)
        except BaseException:  # From a signal handler, and its traceback would keep this alive.
            self.close()
            raise

    def close(self) -> None:
        node = self._node
        # Not `reset`: a generator may close its levels out of order, or in another context.
        if current_level() is node:
            _current.set(node.parent)
        node.open = False
        if node.token is not None:
            node.latch.unfollow(node.token._latch)


ROOT = Node(Level)  # type: ignore[arg-type]  # Any object that lasts will do.
ROOT.cancels, ROOT.alarms = (), injections
ALARMED = Node(Level)  # type: ignore[arg-type]  # Never current: it only sends a call the long way.
ALARMED.alarms = _ALWAYS
_current = ContextVar("anyretry.level", default=ROOT)
current_level = _current.get


def binding_levels() -> list[Node]:
    """List the levels whose limits hold here, innermost first."""
    levels = []
    level = current_level()
    while level is not ROOT:
        if level.open and level():
            levels.append(level)
        if level.shield and level.shields():
            break
        level = level.parent
    return levels


def cancel_latches() -> tuple[Latch, ...]:
    """Give the latches that cancel a call here.

    A sleeper must keep them, and check the same ones when it wakes: by then the scope whose cancel
    woke it may have ended.
    """
    if not current_level().cancels:
        return ()
    return tuple([level.latch for level in binding_levels() if level.token is not None])


def seconds_left(own: Deadline | None = None) -> float:
    """Give the time to the nearest deadline: negative past it, infinite without one."""
    left = math.inf if own is None else own.left()
    for level in binding_levels():
        if level.deadline is not None:
            left = min(left, level.deadline.left())
    return left


def charge_deadlines(clock: Clock) -> None:
    """Make the deadlines here count the time that passes on a test's clock from now on."""
    level = current_level()
    while level is not ROOT:  # Past shields too, since time passes inside them.
        if level.deadline is not None:
            level.deadline.follow(clock)
        level = level.parent


def priority() -> int:
    """Give a call's rank in queues. It is no limit, so a shield does not set it aside."""
    level = current_level()
    while level is not ROOT:
        if level.priority is not None and level.open and level():
            return level.priority
        level = level.parent
    return 0


def allowances() -> list[Allowance]:
    return [level.allowance for level in binding_levels() if level.allowance is not None]


def any_empty(accounts: Sequence[Allowance]) -> bool:
    return not all(account.left for account in accounts)


def spend_retry(accounts: Sequence[Allowance]) -> bool:
    """Take one retry from every allowance, or else from none."""
    taken = [account for account in accounts if account.add(-1)]
    if len(taken) < len(accounts):
        refund_retry(taken)
    return len(taken) == len(accounts)


def refund_retry(accounts: Sequence[Allowance]) -> None:
    for account in accounts:
        account.add(1)


class scope:
    """Set limits on every retried or guarded call inside a ``with`` block.

    They reach nested calls, child tasks and threads that carry the context, and end with the block.
    Scopes nest, and every enclosing limit holds.

    :param cancel: A token that stops the calls.
    :param max_time: Seconds from entering the block, after which no retry starts.
    :param total_retries: One allowance of retries for all the calls together.
    :param shield: Set the enclosing limits aside, so that clean-up can run after a cancel.
    :param priority: Where the calls stand in every guard's queue: a higher number goes first. The
        innermost scope that gives one decides, and without any it is 0.
    """

    def __init__(
        self,
        cancel: CancelToken | None = None,
        max_time: Duration | None = None,
        total_retries: int | None = None,
        shield: bool = False,
        priority: int | None = None,
    ) -> None:
        self._cancel = checks.instance("cancel", cancel, CancelToken, "CancelToken()")
        self._max_time = checks.time_limit("max_time", max_time)
        if total_retries is not None:
            total_retries = checks.count("total_retries", total_retries, least=0)
        self._total_retries = total_retries
        self._shield = checks.switch("shield", shield)
        if priority is not None:
            priority = checks.count("priority", priority, least=-math.inf)
        self._priority = priority
        self._level: Level | None = None

    def __enter__(self) -> None:
        if self._level is not None:
            raise RuntimeError("this scope is in use; call scope(...) anew for each `with` block")
        deadline = None if self._max_time is None else deadline_in(self._max_time)
        allowance = None if self._total_retries is None else Allowance(self._total_retries)
        self._level = Level(None, self._cancel, deadline, allowance, self._shield, self._priority)

    def __exit__(self, *exc_info: object) -> None:
        if self._level is not None:
            self._level.close()
            self._level = None


def time_left() -> float | None:
    """Give the seconds to the nearest deadline, never negative, or ``None`` if there is none."""
    left = seconds_left()
    return None if left == math.inf else max(left, 0.0)


def attempt_number() -> int:
    """Give the number of the innermost running attempt, or 1 outside any."""
    level = current_level()
    while level is not ROOT:
        if level.attempt is not None and level.open and level():
            return level.attempt
        level = level.parent
    return 1


def is_retrying() -> bool:
    """Tell whether any enclosing attempt is a retry."""
    return any((level.attempt or 1) > 1 for level in binding_levels())
