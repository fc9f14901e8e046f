"""The general rules, and the walk from an error down through its causes."""

from collections.abc import Iterator
from functools import lru_cache

from anyretry._classify.codes import by_errno, by_sqlstate
from anyretry._classify.http import by_status, status_of
from anyretry._classify.libraries import COMMON_NAMES, RULES
from anyretry._classify.origins import (
    frames_of,
    held_in,
    made_from,
    mishaps,
    package_at,
    package_of,
)
from anyretry._classify.resends import sent_once
from anyretry._classify.verdict import NETWORK, PERMANENT, Answer, Rule, Verdict
from anyretry._errors import Rejected, is_final, leaves

_DEEPEST = 32
_MOST_CHAINS = 1000
_BUGS = frozenset(
    {AssertionError, AttributeError, IndexError, KeyError, NameError, TypeError, ValueError}
)
# Where wrappers keep an error that they were not raised `from`.
_POCKETS = ("orig", "reason", "inner_exception", "last_exception", "exception", "exceptions")

# The errors that one walk has met, by id, with their verdicts.
_Seen = dict[int, tuple[BaseException, Verdict | None]]


def is_transient(error: BaseException) -> bool:
    """Tell whether the same call might succeed if it were tried again.

    True for network errors, timeouts, throttling, a gateway's errors, deadlocks, serialization
    failures, lost connections, and what a vendor's SDK would retry by itself. False for everything
    else, and in doubt.
    """
    return _verdict_on(error).transient


def is_throttled(error_or_response: object) -> bool:
    """Tell whether the backend said "too fast", in an error or a returned response.

    True for HTTP 429, a 403 that asks for a wait, and the vendors' own codes for it. A quota that
    lasts until somebody pays is not throttling.
    """
    if isinstance(error_or_response, BaseException):
        return _verdict_on(error_or_response).throttled
    try:
        return (by_status(error_or_response, wants_proof=False) or PERMANENT).throttled
    except mishaps():
        return False


def is_safe_to_repeat(error: BaseException) -> bool:
    """Tell whether an error is transient, and also proves that the request had no effect.

    Use it as ``retry_on`` for a callable that sends one request that is not idempotent. It says no
    if the error passed through a client that may have sent the request before.
    """
    try:
        if not _verdict_on(error, wants_proof=True).no_effect:
            return False
        return all(
            count < _MOST_CHAINS and sent_once(chain) and not _ended_our_retries(chain)
            for count, chain in enumerate(_chains([error]))
        )
    except mishaps():
        return False


def _ended_our_retries(chain: list[BaseException]) -> bool:
    """A policy further in, or a protected client, is one more client that resends."""
    frames = [frame for link in chain for frame in frames_of(link)]
    asking = held_in(frames[:1], "anyretry.Run")  # It has judged its earlier failures itself.
    return any(
        run.attempt > 1
        and run not in asking
        and (run.policy.retry_on is not is_safe_to_repeat or run.policy.rules)
        for run in held_in((f for f in frames if package_at(f) == "anyretry"), "anyretry.Run")
    )


def status_beneath(error: BaseException) -> int | None:
    """Find the HTTP status of an error, or of the nearest one that it was made from."""
    for _ in range(_DEEPEST):
        cls: type = type(error)
        if type(_rule_for(cls)) is Verdict:
            break  # Its class says all: a guard's rejection, say, or Celery's Retry.
        if (status := status_of(error)) is not None:
            return status
        if (inner := _inside(error) if error.__cause__ is None else error.__cause__) is None:
            break
        error = inner
    return None


def _verdict_on(error: BaseException, wants_proof: bool = False) -> Verdict:
    try:
        return _judge(error, {}, 0, wants_proof) or PERMANENT
    except mishaps():
        return PERMANENT


def _judge(
    error: BaseException, seen: _Seen, depth: int, wants_proof: bool = True
) -> Verdict | None:
    if not isinstance(error, Exception):
        return None  # Such as the cancellation beneath a timeout.
    if is_final(error):
        return PERMANENT
    answer = _by_itself(error, wants_proof)
    if isinstance(answer, Verdict):
        return answer
    if isinstance(error, ExceptionGroup):
        verdicts = [_judge_once(leaf, seen, depth) or PERMANENT for leaf in leaves(error)]
        transient, no_effect, throttled = zip(*verdicts, strict=True)
        return Verdict(all(transient), all(no_effect), any(throttled))
    inner = _inside(error)
    verdict = None if inner is None else _judge_once(inner, seen, depth)
    return verdict if answer is None else answer.given(verdict)


def _judge_once(error: BaseException, seen: _Seen, depth: int) -> Verdict | None:
    if id(error) not in seen:
        seen[id(error)] = error, None  # What a chain that loops will find.
        seen[id(error)] = error, _judge(error, seen, depth + 1) if depth < _DEEPEST else PERMANENT
    return seen[id(error)][1]


def _by_itself(error: Exception, wants_proof: bool) -> Answer:
    cls: type = type(error)
    rule = _rule_for(cls)
    answer = rule(error) if callable(rule) else rule
    if type(answer) is Verdict:
        return answer
    if error.__dict__ or cls.__module__ != "builtins":  # A bare built-in error carries no codes.
        verdict = by_status(error, wants_proof) or (by_sqlstate(error) if answer is None else None)
        if verdict is not None:
            return verdict
    if answer is None and isinstance(error, OSError):
        return by_errno(error) or (NETWORK if isinstance(error, ConnectionError) else None)
    return answer


@lru_cache(maxsize=1024)
def _rule_for(cls: type) -> Rule:
    if issubclass(cls, Rejected):
        return PERMANENT
    for ancestor in cls.__mro__:
        rules = RULES.get(package_of(ancestor), {})
        if ancestor.__name__ in rules:
            return rules[ancestor.__name__]
    return COMMON_NAMES.get(cls.__name__)


def _inside(error: BaseException) -> BaseException | None:
    """Find the error that this one was made from."""
    if type(error) in _BUGS:
        return None
    if (inner := made_from(error)) is not None:
        return inner
    if stored := error.__dict__:
        for name in _POCKETS:
            held = stored.get(name)
            if type(held) is tuple and held:  # pika keeps one for each address that it tried.
                held = held[-1]
            if isinstance(held, BaseException):
                return held
    # `__context__` may be any error that somebody up the stack happened to be handling. It counts
    # only where a library that we know caught it itself, and raised its own error for it.
    context = error.__context__
    if context is not None and context.__traceback__ is not None:
        package = package_of(type(error))
        if package in RULES and package_at(context.__traceback__.tb_frame) == package:
            return context
    return None


def _chains(above: list[BaseException]) -> Iterator[list[BaseException]]:
    """Extend a chain of errors to its end. It forks at a group."""
    last = above[-1]
    inside = leaves(last) if isinstance(last, BaseExceptionGroup) else [_inside(last)]
    for inner in inside:
        if isinstance(inner, Exception) and not any(inner is link for link in above):
            yield from _chains([*above, inner])
        else:
            yield above
