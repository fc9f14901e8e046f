"""Retries, deadlines, circuit breakers and rate limits for threads, asyncio and trio."""

from importlib import import_module
from typing import TYPE_CHECKING

from anyretry._admission.stateful import snapshot
from anyretry._classify.http import is_transient_response, retry_after
from anyretry._classify.judge import is_safe_to_repeat, is_throttled, is_transient
from anyretry._errors import (
    Aborted,
    AttemptTimeout,
    BulkheadFull,
    CircuitOpen,
    RateLimited,
    Rejected,
)
from anyretry._events.event import Event
from anyretry._events.listeners import add_listener
from anyretry._events.log import log_to
from anyretry._guards.budget import RetryBudget
from anyretry._retry.decorator import retrying
from anyretry._retry.policy import Policy
from anyretry._retry.rules import Rule
from anyretry._scopes.scope import attempt_number, scope, time_left
from anyretry._scopes.token import CancelToken

if TYPE_CHECKING:
    from anyretry._guards.adaptive_bulkhead.gate import AdaptiveBulkhead
    from anyretry._guards.adaptive_rate.gate import AdaptiveRate
    from anyretry._guards.breaker.gate import CircuitBreaker
    from anyretry._guards.bulkhead import Bulkhead
    from anyretry._guards.fallback import fallback
    from anyretry._guards.hedge import Hedge
    from anyretry._guards.per_key import PerKey
    from anyretry._guards.rate_limit import RateLimit
    from anyretry._guards.timeout import Timeout
else:
    _GUARDS = {
        "AdaptiveBulkhead": "adaptive_bulkhead.gate",
        "AdaptiveRate": "adaptive_rate.gate",
        "Bulkhead": "bulkhead",
        "CircuitBreaker": "breaker.gate",
        "Hedge": "hedge",
        "PerKey": "per_key",
        "RateLimit": "rate_limit",
        "Timeout": "timeout",
        "fallback": "fallback",
    }

    def __getattr__(name):
        """Import a guard when it is first used."""
        if name not in _GUARDS:
            raise AttributeError(f"module 'anyretry' has no attribute {name!r}")
        globals()[name] = getattr(import_module(f"anyretry._guards.{_GUARDS[name]}"), name)
        return globals()[name]

    def __dir__():
        return __all__


__all__ = [
    "Aborted",
    "AdaptiveBulkhead",
    "AdaptiveRate",
    "AttemptTimeout",
    "Bulkhead",
    "BulkheadFull",
    "CancelToken",
    "CircuitBreaker",
    "CircuitOpen",
    "Event",
    "Hedge",
    "PerKey",
    "Policy",
    "RateLimit",
    "RateLimited",
    "Rejected",
    "RetryBudget",
    "Rule",
    "Timeout",
    "add_listener",
    "attempt_number",
    "fallback",
    "is_safe_to_repeat",
    "is_throttled",
    "is_transient",
    "is_transient_response",
    "log_to",
    "retry_after",
    "retrying",
    "scope",
    "snapshot",
    "time_left",
]
