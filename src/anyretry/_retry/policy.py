import itertools
import os
import sys
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator, Mapping
from dataclasses import FrozenInstanceError
from typing import Any, NoReturn, ParamSpec, Self, TypeVar, Unpack

from anyretry._retry import config
from anyretry._retry.apply import apply, apply_awaiting, check_sync_hook
from anyretry._retry.blocks import Attempt, Attempts
from anyretry._retry.proxy import make_proxy
from anyretry._retry.settings import Options, Settings

P = ParamSpec("P")
T = TypeVar("T")


class Policy(Settings):
    """When to retry, how long to wait, and when to stop.

    A policy is frozen and holds no state, so one object serves any number of threads, asyncio loops
    and trio runs. Its settings are keyword-only. Durations are seconds, a ``timedelta``, or text
    such as ``"250ms"``.

    :param attempts: Calls in total, the first included. Default 3. ``None``: no limit.
    :param base_delay: The delay before the second attempt, before jitter. Default 0.2.
    :param min_delay: No backoff sleep is shorter. Default 0.
    :param max_delay: No backoff sleep is longer. Default 5. ``None``: no cap.
    :param max_hint: The longest wait that a server may ask for; a longer one ends the call.
        ``None``: no limit. Default 60, unless ``max_delay`` is given, which then caps every sleep.
    :param multiplier: The delay's growth with each attempt. Default 2.
    :param jitter: ``"full"`` (the default), ``"equal"``, ``"decorrelated"``, ``"none"``, or a
        duration, of which a random part is added to the delay.
    :param backoff: ``(attempt) -> seconds``, in place of the exponential formula.
    :param retry_on: An exception class, an HTTP status, a predicate, or several. Default
        :func:`is_transient`.
    :param rules: A list of :class:`Rule`, each with its own settings for one kind of error.
    :param retry_on_result: ``(result) -> bool``: whether to retry a returned value.
    :param delay_hint: ``(error or result) -> seconds or None``. Default :func:`retry_after`.
    :param cancel: A :class:`CancelToken` that stops the retrying.
    :param max_time: Seconds from the start of the call, after which no retry starts.
    :param before_retry: ``(event)``: repairs things after the sleep, as part of the next attempt.
    :param on_event: ``(event)``: observes each :class:`Event`.
    :param idempotent: Retry even if a POST, a PATCH or a COMMIT may have taken effect.
    :param allow_spent_arguments: Retry even if an iterator or stream argument is partly read.
    :param budget: A :class:`RetryBudget`.
    :param guards: Guards for each attempt, in any order.
    :param rng: ``() -> float`` from 0 to 1, for jitter.
    :param clock: A :class:`~anyretry.testing.VirtualClock`, for tests.
    :param name: The label in events, in place of the callable's qualified name.
    """

    @classmethod
    def from_mapping(cls, mapping: Mapping[str, Any], /, **defaults: Unpack[Options]) -> Self:
        """Build a policy from plain values, such as a TOML table. They override ``defaults``."""
        return config.build(cls, config.mapping_entries(mapping), defaults)

    @classmethod
    def from_env(cls, prefix: str, /, **defaults: Unpack[Options]) -> Self:
        """Build a policy from variables such as ``DB_RETRY_MAX_DELAY=5s``, given ``"DB_RETRY"``."""
        return config.build(cls, config.prefixed_entries(os.environ, prefix), defaults)

    def call(self, fn: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> T:
        """Call ``fn(*args, **kwargs)``, with retries."""
        return apply(self, fn)(*args, **kwargs)  # type: ignore[no-any-return]

    async def acall(self, fn: Callable[P, Awaitable[T]], /, *args: P.args, **kwargs: P.kwargs) -> T:
        """Await ``fn(*args, **kwargs)``, with retries. It may return any awaitable."""
        return await apply_awaiting(self, fn)(*args, **kwargs)  # type: ignore[no-any-return]

    def proxy(self, obj: T, /, *methods: str) -> T:
        """Return a transparent proxy of ``obj``, in which the named methods are retried."""
        return make_proxy(self, obj, methods)  # type: ignore[no-any-return]

    def delays(self) -> Iterator[float]:
        """Yield the ``attempts - 1`` delays, before jitter."""
        failures = itertools.count(1) if self.attempts is None else range(1, self.attempts)
        return map(self._terms.scheduled, failures)

    def __iter__(self) -> Iterator[Attempt]:
        """Retry a block: ``for attempt in policy:``, and then ``with attempt:``."""
        check_sync_hook(self)
        return Attempts(self, sys._getframe(1).f_code, False)

    def __aiter__(self) -> AsyncIterator[Attempt]:
        """Retry a block: ``async for attempt in policy:``, and then ``async with attempt:``."""
        return Attempts(self, sys._getframe(1).f_code, True)

    def __setattr__(self, name: str, value: NoReturn) -> None:
        raise FrozenInstanceError(f"a Policy is frozen; use policy.replace({name}=...)")
