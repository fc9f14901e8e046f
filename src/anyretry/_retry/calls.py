"""Retrying a function call.

Most calls succeed at once, so the first attempt is made with no `Run`, unless a token, a deadline
or an enclosing retry needs one.
"""

from collections.abc import Coroutine, Sequence
from contextlib import closing
from types import CoroutineType
from typing import Any

from anyretry._admission.call import Target
from anyretry._admission.faults import faulty
from anyretry._retry.run import Run
from anyretry._retry.settings import Settings
from anyretry._scopes.scope import injections
from anyretry._values.callables import Function


def retried(policy: Settings, fn: Function) -> Function:
    attempt = _guarded(policy, fn, fn, False) if policy.guards else fn
    arrive, is_unwanted = policy._arrive, policy._is_unwanted

    def call(*args: Any, **kwargs: Any) -> Any:
        if (alarms := arrive().alarms) and any(alarms):
            return _drive(Run(policy, fn, args, kwargs, False), attempt)
        try:
            result = attempt(*args, **kwargs) if kwargs else attempt(*args)
        except Exception as error:
            run = Run(policy, fn, args, kwargs, False)
            if not run.failed(error):
                raise
        else:
            if type(result) is CoroutineType:
                return _adopt(Run(policy, fn, args, kwargs, True), result)
            if is_unwanted is None or not is_unwanted(result):
                return result
            run = Run(policy, fn, args, kwargs, False)
            if not run.plan(None, result := run.unpack(result)):
                return result
            del result
        return _drive(run, attempt)

    return call


def async_retried(policy: Settings, fn: Function, attempt: Function) -> Function:
    """Retry `attempt`, which stands for `fn`."""
    attempt = _guarded(policy, fn, attempt, True) if policy.guards else attempt
    arrive, is_unwanted = policy._arrive, policy._is_unwanted

    async def call(*args: Any, **kwargs: Any) -> Any:
        if (alarms := arrive().alarms) and any(alarms):
            return await _adrive(Run(policy, fn, args, kwargs, True), attempt)
        try:
            result = await (attempt(*args, **kwargs) if kwargs else attempt(*args))
        except Exception as error:
            run = Run(policy, fn, args, kwargs, True)
            if not run.failed(error):
                raise
        else:
            if is_unwanted is None or not is_unwanted(result):
                return result
            run = Run(policy, fn, args, kwargs, True)
            if not run.plan(None, result := run.unpack(result)):
                return result
            del result
        return await _adrive(run, attempt)

    return call


def _guarded(policy: Settings, fn: Function, attempt: Function, is_async: bool) -> Function:
    return policy._plan(is_async).wrap(attempt, Target(fn, is_async, policy))


def _faulty(run: Run, attempt: Function) -> Function:
    if run.policy.guards:  # Faults go inside them, which is for their plan to see to.
        return attempt
    return faulty(attempt, Target(run.fn, run.is_async, run.policy))


# These loops give up with a bare `raise`, which leaves the error as it was, and sleep outside
# `except`, where the failed attempt's frames have been freed.


def _drive(run: Run, attempt: Function) -> Any:
    try:
        while True:
            if run.delay is not None:
                run.sleep()
            run.begin()
            try:
                if run.repair_for is not None:
                    run.repair()
                call = _faulty(run, attempt) if injections else attempt
                result = call(*run.args, **run.kwargs)
            except Exception as error:
                if not run.failed(error):
                    raise
            else:
                if type(result) is CoroutineType:
                    return _adopt(run, result)
                if not run.is_unwanted(result) or not run.plan(None, result := run.unpack(result)):
                    return result
                del result
    finally:
        run.close()


async def _adrive(run: Run, attempt: Function, begun: Sequence[object] = ()) -> Any:
    try:
        while True:
            if run.delay is not None:
                await run.sleep()
            run.begin()
            try:
                if run.repair_for is not None:
                    await run.arepair()
                call = _faulty(run, attempt) if injections and not begun else attempt
                result = await call(*run.args, **run.kwargs)
            except Exception as error:
                if not run.failed(error):
                    raise
            else:
                if not run.is_unwanted(result) or not run.plan(None, result := run.unpack(result)):
                    return result
                del result
    finally:
        run.close()


async def _adopt(run: Run, coroutine: Coroutine[Any, Any, Any]) -> Any:
    """Carry on as async, since a plain function has returned a coroutine."""
    pending = [coroutine]

    def attempt(*args: Any, **kwargs: Any) -> Any:
        return pending.pop() if pending else run.fn(*args, **kwargs)

    run.is_async = True
    with closing(coroutine):
        return await _adrive(run, attempt, pending)
