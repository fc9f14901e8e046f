"""Faults on demand, so that an outage can be rehearsed with no backend to break."""

import math
import random
import threading
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any, Self, TypeAlias

from anyretry._admission.call import Target
from anyretry._admission.waits import Wait, Waits
from anyretry._errors import mark_final
from anyretry._scopes.scope import binding_levels, injections, seconds_left
from anyretry._values import checks
from anyretry._values.callables import name_of
from anyretry._values.checks import Duration
from anyretry._waiting.clock import DEFAULT, REAL, Clock
from anyretry._waiting.latch import Latch
from anyretry._wrapping.wrapper import Wrapper

Error: TypeAlias = BaseException | Callable[[], BaseException]

_DEEPEST_DECORATOR = 100


def inject(
    name: str | None = None,
    *,
    error: Error | None = None,
    latency: Duration = 0,
    rate: float = 1.0,
    times: int | None = None,
    seed: int | None = None,
) -> "Faults":
    """Inside a ``with`` block, delay attempts and then make them fail, in every thread and task.

    This happens inside all guards, just before the callable would run.

    :param name: A policy's ``name``, or a callable's: ``"get"`` or ``"Users.get"``. ``None``: all.
    :param error: An exception class, an instance, or a function that makes one. Without it,
        attempts are only delayed.
    :param latency: Seconds to delay each attempt that is hit. ``math.inf``: until the block ends.
    :param rate: The share of attempts to hit, from 0 to 1.
    :param times: The most attempts to hit.
    :param seed: Makes the choice of attempts the same on each run.
    """
    return Faults(
        checks.label("name", name),
        None if error is None else _maker(error),
        checks.seconds("latency", latency, infinite=True),
        checks.share("rate", rate),
        math.inf if times is None else checks.count("times", times, least=0),
        random.Random(seed),
    )


class Faults:
    """What :func:`inject` gives."""

    def __init__(
        self,
        name: str | None,
        make_error: Callable[[], object] | None,
        latency: float,
        rate: float,
        times: float,
        chance: random.Random,
    ) -> None:
        self.count = 0
        """The number of attempts that have been hit."""
        self._name, self._make_error, self._latency = name, make_error, latency
        self._rate, self._times, self._chance = rate, times, chance
        self._lock = threading.RLock()
        self._over: Latch | None = None

    def __enter__(self) -> Self:
        if self._over is not None:
            raise RuntimeError("these faults have been used; call inject(...) for each `with`")
        self._over = Latch()
        injections.append(self._strike)
        return self

    def __exit__(self, *exc_info: object) -> None:
        if self._over is not None and not self._over.state:
            injections.remove(self._strike)
            self._over.set()

    def _strike(self, target: Target, is_hedged: bool) -> Waits[None]:
        if self._over is None or not self._aims_at(target) or not self._hits():
            return
        if self._latency:
            yield Wait(self._latency, (self._over,), _clock_for(self._latency, target, is_hedged))
        if self._make_error is None:
            return
        if isinstance(error := self._make_error(), BaseException):
            raise error
        raise mark_final(
            TypeError(f"inject's error must make an exception, not {type(error).__name__}")
        )

    def _aims_at(self, target: Target) -> bool:
        fn, name = target.fn, self._name
        # The space is for a protected client's requests, which are named by method and host.
        if name is None or f".{_module_of(fn)}.{name_of(fn)}".endswith((f".{name}", f" {name}")):
            # Of several decorators on one callable, the innermost gets it, so that all see it.
            return not _is_decorated(fn)
        return target.name == name

    def _hits(self) -> bool:
        with self._lock:
            if self.count >= self._times or self._chance.random() >= self._rate:
                return False
            self.count += 1
            return True


def _maker(error: Any) -> Callable[[], object]:
    if isinstance(error, BaseException):
        return partial(error.with_traceback, None)  # Or it would grow with each raise.
    if not isinstance(error, type):
        if not callable(error):
            raise TypeError(f"error must be an exception, its class or a function, not {error!r}")
        return checks.function("error", error)
    if not issubclass(error, BaseException):
        raise TypeError(f"error must be an exception class, which {error.__name__} is not")
    # Many clients' errors, such as httpx's, need a message and nothing more.
    for arguments in {}, {"message": "an injected fault"}:
        with suppress(TypeError):
            (make := partial(error, **arguments))()
            return make
    raise TypeError(f"{error.__name__} needs arguments; write error=lambda: {error.__name__}(...)")


def _module_of(fn: Any) -> object:
    return _module_of(fn.func) if isinstance(fn, partial) else getattr(fn, "__module__", "")


def _is_decorated(fn: Any) -> bool:
    for _ in range(_DEEPEST_DECORATOR):
        if issubclass(type(fn), Wrapper):
            return True
        fn = fn.func if isinstance(fn, partial) else getattr(fn, "__dict__", {}).get("__wrapped__")
    return False


def _clock_for(latency: float, target: Target, is_hedged: bool) -> Clock:
    """Choose virtual time if there is any, unless a guard that keeps to real time should act."""
    deadlines = [level.deadline for level in binding_levels() if level.deadline is not None]
    is_timed = any(deadline._clock is REAL for deadline in deadlines)
    if is_hedged or latency == math.inf or (is_timed and latency >= seconds_left()):
        return REAL
    return getattr(target.policy, "_clock", DEFAULT)
