"""The general rules, and the walk from an error down through its causes."""

from functools import lru_cache

from anyretry._classify.codes import by_errno, by_sqlstate
from anyretry._classify.http import by_status, read, says_too_fast
from anyretry._classify.libraries import COMMON_NAMES, RULES, Answer, Rule
from anyretry._classify.resends import follows_another_request
from anyretry._classify.verdict import NO_EFFECT, PERMANENT, TRANSIENT, Unless, Verdict
from anyretry._errors import Rejected, is_final, leaves, underlying

_DEEPEST = 32
_BUGS = frozenset(
    {AssertionError, AttributeError, IndexError, KeyError, NameError, TypeError, ValueError}
)

# The errors that one walk has met, by id, with their verdicts.
_Seen = dict[int, tuple[BaseException, Verdict | None]]


def is_transient(error: BaseException) -> bool:
    """Tell whether the same call might succeed if it were tried again.

    True for network errors, timeouts, HTTP 408, 429, 502, 503 and 504, throttling, deadlocks,
    serialization failures and lost connections. False for everything else, and in doubt.
    """
    try:
        return bool(_judge(error, {}, 0))
    except Exception:
        return False


def is_safe_to_repeat(error: BaseException) -> bool:
    """Tell whether an error is transient, and also shows that the request had no effect.

    Use it as ``retry_on`` for a callable that sends one request that is not idempotent.
    """
    seen: _Seen = {}
    try:
        return _judge(error, seen, 0) is NO_EFFECT and not any(
            follows_another_request(link) for link, _ in seen.values()
        )
    except Exception:
        return False


def is_throttled(error_or_response: object) -> bool:
    """Tell whether the backend said "too fast", in an error or a returned response."""
    if isinstance(error_or_response, BaseException) and not is_transient(error_or_response):
        return False
    return any(map(says_too_fast, underlying(error_or_response)))


def _judge(error: BaseException, seen: _Seen, depth: int) -> Verdict | None:
    if id(error) in seen:
        return seen[id(error)][1]
    if depth > _DEEPEST:
        return PERMANENT
    seen[id(error)] = error, None  # What a chain that loops will find.
    verdict = _judge_anew(error, seen, depth + 1)
    seen[id(error)] = error, verdict
    return verdict


def _judge_anew(error: BaseException, seen: _Seen, depth: int) -> Verdict | None:
    if not isinstance(error, Exception):
        return None  # Such as the cancellation beneath a timeout.
    if isinstance(error, Rejected) or is_final(error):
        return PERMANENT
    if isinstance(error, ExceptionGroup):
        return min(_judge(leaf, seen, depth) or PERMANENT for leaf in leaves(error))

    answer = _by_itself(error)
    if isinstance(answer, Verdict):
        return answer
    inner = None if type(error) in _BUGS else _inside(error)
    verdict = None if inner is None else _judge(inner, seen, depth)
    if answer is None or verdict is PERMANENT:
        return verdict
    return max(answer.default, verdict or TRANSIENT)


def _by_itself(error: Exception) -> Answer:
    cls: type = type(error)
    rule = _rule_for(cls)
    answer = rule(error) if callable(rule) else rule
    if isinstance(answer, Verdict):
        return answer
    if (verdict := by_status(error)) is not None or (verdict := by_sqlstate(error)) is not None:
        return verdict
    if answer is None and isinstance(error, OSError):
        answer = by_errno(error)
        if answer is None and isinstance(error, ConnectionError):
            return Unless(TRANSIENT)
    return answer


@lru_cache(maxsize=1024)
def _rule_for(cls: type) -> Rule:
    for ancestor in cls.__mro__:
        rules = RULES.get(_package(ancestor.__module__), {})
        if ancestor.__name__ in rules:
            return rules[ancestor.__name__]
    return COMMON_NAMES.get(cls.__name__)


def _inside(error: Exception) -> BaseException | None:
    """Find the error that this one was made from."""
    if error.__cause__ is not None:
        return error.__cause__
    for held in (*error.args[:3], read(error, "orig"), read(error, "reason")):
        if isinstance(held, BaseException):
            return held
    # `__context__` may be any error that somebody up the stack happened to be handling. It counts
    # only where a library that we know caught it itself, and raised its own error for it.
    context, package = error.__context__, _package(type(error).__module__)
    if context is not None and context.__traceback__ is not None and package in RULES:
        catcher = context.__traceback__.tb_frame.f_globals.get("__name__", "")
        if _package(catcher) == package:
            return context
    return None


def _package(module: str) -> str:
    return module.partition(".")[0]
