"""Choosing the driver that suits a callable."""

import inspect
from collections.abc import Callable
from types import FunctionType
from typing import Any

from anyretry._admission.guard import unstack
from anyretry._errors import mark_final
from anyretry._retry.calls import async_retried, retried
from anyretry._retry.prepare import check_fits
from anyretry._retry.run import CANNOT_AWAIT_HOOK, Run
from anyretry._retry.settings import Settings
from anyretry._retry.streams import Resume, Stream
from anyretry._values.callables import (
    STREAMS,
    Args,
    Function,
    Kind,
    Kwargs,
    innermost,
    kind_of,
    name_of,
)
from anyretry._wrapping.relay import relay

_PLAIN = Kind.PLAIN  # `Policy.call` comes here each time, and an enum's members are slow to find.


def apply(policy: Settings, fn: Function, resume: Resume | None = None) -> Function:
    """Make a function that calls `fn` under `policy`."""
    if type(fn) is not FunctionType:
        stacked, fn = unstack((), fn)
        policy = policy._adding(stacked) if stacked else policy
    kind = kind_of(fn) if resume is None and callable(fn) else _checked_kind(fn, resume)
    if kind is _PLAIN and not policy._hooks:
        return retried(policy, fn)
    if kind in STREAMS:
        _check_stream(policy, kind)
        return _stream(lambda args: policy, fn, kind, resume)
    if kind is Kind.ASYNC:
        return async_retried(policy, fn, fn)
    if kind_of(innermost(fn)) is not Kind.ASYNC:
        check_sync_hook(policy)
    return retried(policy, fn)


def apply_chosen(
    chosen: Callable[[Args], Settings], fn: Function, resume: Resume | None = None
) -> Function:
    """Make a function that calls `fn` under a policy that depends on the arguments."""
    stacked, fn = unstack((), fn)
    choose = (lambda args: chosen(args)._adding(stacked)) if stacked else chosen
    kind = _checked_kind(fn, resume)
    if kind in STREAMS:
        return _stream(lambda args: _check_stream(choose(args), kind), fn, kind, resume)

    def call(*args: Any, **kwargs: Any) -> Any:
        return retried(choose(args), fn)(*args, **kwargs)

    async def async_call(*args: Any, **kwargs: Any) -> Any:
        return await async_retried(choose(args), fn, fn)(*args, **kwargs)

    return async_call if kind is Kind.ASYNC else call


def apply_awaiting(policy: Settings, fn: Function) -> Function:
    """Make an async function that calls `fn`, which returns any awaitable, under `policy`."""
    if _checked_kind(fn) is Kind.ASYNC:
        return apply(policy, fn)

    def attempt(*args: Any, **kwargs: Any) -> Any:
        if inspect.isawaitable(result := fn(*args, **kwargs)):
            return result
        raise mark_final(TypeError(f"{name_of(fn)} returned nothing to await; use call, not acall"))

    return async_retried(policy, fn, attempt)


def check_sync_hook(policy: Settings) -> None:
    if policy._hooks and Kind.ASYNC in map(kind_of, policy._hooks):
        raise TypeError(CANNOT_AWAIT_HOOK)


def _checked_kind(fn: Function, resume: Resume | None = None) -> Kind:
    if not callable(fn) and not isinstance(fn, classmethod):
        raise TypeError(f"pass a function and its arguments, not a {type(fn).__name__} object")
    kind = kind_of(fn)
    if resume is not None and kind not in STREAMS:
        raise TypeError(f"resume is for generators, and {name_of(fn)} is {kind.value}")
    return kind


def _check_stream(policy: Settings, kind: Kind) -> Settings:
    check_fits(policy, "a generator" if kind is Kind.GENERATOR else "an async generator")
    if kind is Kind.GENERATOR:
        check_sync_hook(policy)
    return policy


def _stream(
    choose: Callable[[Args], Settings], fn: Function, kind: Kind, resume: Resume | None
) -> Function:
    is_async = kind is Kind.ASYNC_GENERATOR

    def start(args: Args, kwargs: Kwargs) -> Stream:
        return Stream(Run(choose(args), fn, args, kwargs, is_async), resume)

    return relay(kind, start)
