import inspect
from collections.abc import Callable, Coroutine
from functools import partial, wraps
from types import CoroutineType
from typing import Any

from anyretry._admission.call import Target
from anyretry._admission.faults import faulty
from anyretry._admission.guard import F, cannot_honour
from anyretry._classify.judge import is_transient
from anyretry._classify.matcher import Conditions, Matcher
from anyretry._errors import Rejected, is_final, unawaited
from anyretry._scopes.scope import attempt_number, injections
from anyretry._values import checks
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
from anyretry._waiting.runtimes import hides_cancellation
from anyretry._wrapping.wrapper import decorate


def fallback(
    handler: Callable[..., Any], on: Conditions = (Rejected, is_transient)
) -> Callable[[F], F]:
    """Answer with ``handler(error, *args, **kwargs)`` when a call fails. It goes outermost.

    A cancellation is never hidden.

    :param handler: Gives the value to return instead. For an async call it may be async.
    :param on: The errors to handle, given like ``retry_on``. By default, transient errors and
        rejections by a guard.
    """
    if isinstance(handler, type) and issubclass(handler, BaseException):
        raise TypeError(f"write @fallback(handler, on={handler.__name__})")
    checks.function("handler", handler, may_be_async=True)
    build = partial(_with_fallback, handler, Matcher("on", on))
    return lambda fn: decorate(fn, build, "@fallback(...)")


def _with_fallback(
    handler: Function, on: Matcher, fn: Function, has_begun: bool = False
) -> Function:
    kind = kind_of(fn)
    if kind in STREAMS:
        raise cannot_honour("fallback", "a generator")
    cannot_await = f"{name_of(fn)} is sync, so its fallback handler cannot be async"
    if kind_of(handler) is Kind.ASYNC and Kind.ASYNC not in (kind, kind_of(innermost(fn))):
        raise TypeError(cannot_await)
    target = Target(fn, kind is Kind.ASYNC)

    def handles(error: Exception, args: Args, kwargs: Kwargs, is_async: bool) -> bool:
        if is_final(error) or (is_async and hides_cancellation(error)):
            return False
        if matches := on.matches(error, attempt_number()):
            target.emit("fallback", None, args, kwargs, error)
        return matches

    def call(*args: Any, **kwargs: Any) -> Any:
        attempt = faulty(fn, target) if injections else fn
        try:
            result = attempt(*args, **kwargs) if kwargs else attempt(*args)
        except Exception as error:
            if not handles(error, args, kwargs, False):
                raise
            if type(result := handler(error, *args, **kwargs)) is CoroutineType:
                raise unawaited(result, cannot_await) from error
        if type(result) is CoroutineType:  # Async after all, and what may fail is still to come.
            return _with_fallback(handler, on, _awaiting(result, fn), True)(*args, **kwargs)
        return result

    async def async_call(*args: Any, **kwargs: Any) -> Any:
        attempt = faulty(fn, target) if injections and not has_begun else fn
        try:
            return await (attempt(*args, **kwargs) if kwargs else attempt(*args))
        except Exception as error:
            if not handles(error, args, kwargs, True):
                raise
            result = handler(error, *args, **kwargs)
            return await result if inspect.isawaitable(result) else result

    return async_call if target.is_async else call


def _awaiting(coroutine: Coroutine[Any, Any, Any], fn: Function) -> Function:
    @wraps(fn, updated=())
    async def call(*args: Any, **kwargs: Any) -> Any:
        return await coroutine

    return call
