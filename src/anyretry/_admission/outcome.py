"""How an attempt went. This is judged once, for every guard and for the policy."""

import asyncio
import inspect
from typing import Any

from anyretry._admission.call import Call, Outcome
from anyretry._classify.http import read, retry_after, status_of
from anyretry._classify.judge import is_safe_to_repeat, is_throttled, is_transient
from anyretry._errors import AttemptTimeout, Rejected, is_final, leaves, shows_timeout, underlying
from anyretry._scopes.scope import attempt_number, seconds_left
from anyretry._waiting.runtimes import hides_cancellation

LONGEST_PAUSE = 60.0

_JUDGED = "_anyretry_call"
_MOST_CLASSES = 1024
_TIMER_SLACK = 0.002

ordinary: set[type] = set()  # Classes of results that are known not to be HTTP responses.
_responses: set[type] = set()  # And those that are.


def judge_result(call: Call, result: Any) -> None:
    policy = call.target.policy
    call.result = result
    if policy is not None and policy.retry_on_result is not None:
        call.is_unwanted = bool(policy.retry_on_result(result))
    if is_response(result) and _status(result) >= 400:
        call.outcome = _failure(call, result)
    else:
        call.outcome = "error" if call.is_unwanted else "ok"


def _status(response: Any) -> int:
    status = read(response, "status_code")  # Where most keep it, and far quicker than a search.
    return status if type(status) is int and status < 400 else status_of(response) or 0


def judge_error(call: Call, error: BaseException) -> None:
    call.error = error
    if _is_cancellation(error) or (
        call.target.is_async and not is_final(error) and hides_cancellation(error)
    ):
        call.outcome = "nothing" if call.has_lost else "cut_off"
        return
    if is_final(error):
        return
    if (policy := call.target.policy) is not None:
        call.ruling = policy._match(error, attempt_number())
        vars(error)[_JUDGED] = call
    parts = list(leaves(error)) if isinstance(error, ExceptionGroup) else [error]
    parts = [part for part in parts if not isinstance(part, Rejected)]
    if parts and all(map(_is_the_deadlines, parts)):
        call.outcome = "cut_off"
    elif parts:
        call.outcome = _failure(call, error)


def judged_call(error: BaseException) -> Call | None:
    """Take from an error the call that a policy's guards have judged it in, if they did."""
    return error.__dict__.pop(_JUDGED, None)  # type: ignore[no-any-return]


def is_judged_result(result: object) -> bool:
    """A policy's guards return the `Call` in place of a result that the policy would retry."""
    return type(result) is Call


def is_response(result: object) -> bool:
    """Tell an HTTP response from a user's data, without running a property of either."""
    cls = type(result)
    if cls in ordinary:
        return False
    if cls in _responses:
        return True

    def has(name: str) -> bool:
        return inspect.getattr_static(result, name, cls) is not cls

    has_status = has("status_code") or has("status")
    answer = has_status and (has("headers") or "Response" in cls.__name__)
    if cls.__name__ != "SimpleNamespace":  # Whose instances have nothing in common.
        known = _responses if answer else ordinary
        if len(known) >= _MOST_CLASSES:
            known.clear()
        known.add(cls)
    return answer


def _failure(call: Call, outcome: object) -> Outcome:
    if not is_throttled(outcome):
        return "error"
    if (policy := call.target.policy) is None:
        call.hint = min(retry_after(outcome) or 0.0, LONGEST_PAUSE)
    else:
        call.hint = policy._pause_for(outcome, call.ruling, call.is_unwanted)
    return "throttled"


def _is_cancellation(error: BaseException) -> bool:
    if isinstance(error, Exception):
        return False
    if isinstance(error, BaseExceptionGroup):
        return any(map(_is_cancellation, leaves(error)))
    return isinstance(error, asyncio.CancelledError) or type(error).__name__ == "Cancelled"  # trio


def _is_the_deadlines(error: BaseException) -> bool:
    """Tell whether an attempt timed out only because its caller had no more time."""
    if isinstance(error, AttemptTimeout):
        return error.by_deadline
    if seconds_left() > _TIMER_SLACK:
        return False
    # Clients that are given `time_left()` each have their own error for its running out.
    if shows_timeout(error):
        return status_of(error) is None
    is_answer = status_of(error) or any(isinstance(it, ConnectionError) for it in underlying(error))
    return not is_answer and is_transient(error) and not is_safe_to_repeat(error)
