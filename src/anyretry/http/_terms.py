"""What `protect` was asked for, and what one call keeps through all its redirects."""

from contextlib import AbstractContextManager, nullcontext
from contextvars import ContextVar
from functools import partial
from typing import Any

from anyretry._classify.http import WRITES
from anyretry._retry.policy import Policy
from anyretry._safety.responses import stood_for
from anyretry._safety.writes import new_idempotency_key
from anyretry._scopes.scope import scope
from anyretry._values.callables import Function
from anyretry.http._bodies import Uploads

_ADDED_KEY = "_anyretry_key"
_NO_LIMIT = nullcontext()


class Terms:
    __slots__ = ("is_plain", "key_header", "policy", "spans_hops")

    def __init__(self, policy: Policy, key_header: str | None) -> None:
        if policy.retry_on_result is not None:
            unwanted = partial(_stands_for_unwanted, policy.retry_on_result)
            policy = policy.replace(retry_on=(policy.retry_on, unwanted))  # type: ignore[arg-type]
        self.policy = policy
        self.key_header = key_header
        self.spans_hops = key_header is not None or policy.max_time is not None
        # Whether a first attempt that succeeds needs nothing from the policy.
        self.is_plain = not policy.guards and all(
            setting is None
            for setting in (policy.budget, policy.cancel, policy.max_time, policy.retry_on_result)
        )

    def add_key(self, request: Any, key: str | None = None) -> None:
        """Give a write its idempotency key, unless the caller has."""
        if (name := self.key_header) is not None and request.method in WRITES:
            present = request.headers.get(name)
            # To send a request again is to make a second call, which the server must carry out.
            if not present or present == getattr(request, _ADDED_KEY, None):
                request.headers[name] = key = key or new_idempotency_key()
                setattr(request, _ADDED_KEY, key)

    def has_key(self, request: Any) -> bool:
        own = self.key_header and self.key_header.lower()
        return any(
            value and (name.lower() == own or name.lower().endswith("idempotency-key"))
            for name, value in request.headers.items()
        )

    def time_limit(self, total: float | None = None) -> AbstractContextManager[None]:
        """Make the scope of a whole call. `total` is the client's own limit for one."""
        if self.policy.max_time is not None and (total is None or self.policy.max_time < total):
            total = self.policy.max_time
        return _NO_LIMIT if total is None else scope(max_time=total)


def _stands_for_unwanted(is_unwanted: Function, error: BaseException) -> object:
    """Show `retry_on_result` the responses that reach the policy as errors."""
    response = stood_for(error)
    return response is not None and is_unwanted(response)


class Protection:
    """What a client's hooks hold. A second `protect` changes this, and so stacks no hooks."""

    __slots__ = ("terms",)

    def __init__(self, terms: Terms) -> None:
        self.terms = terms


class Trip:
    """One call of a client's `send`, which its hops find in a context variable."""

    __slots__ = ("_current", "_limit", "_token", "is_streamed", "uploads")

    def __init__(
        self,
        current: "ContextVar[Trip | None]",
        terms: Terms,
        uploads: Uploads | None = None,
        is_streamed: bool = False,
    ) -> None:
        self._current, self._limit = current, terms.time_limit()
        self.uploads = uploads or Uploads(terms.policy.allow_spent_arguments)
        self.is_streamed = is_streamed

    def __enter__(self) -> None:
        self._limit.__enter__()
        self._token = self._current.set(self)

    def __exit__(self, *exc_info: Any) -> None:
        self._limit.__exit__(*exc_info)
        self._current.reset(self._token)
