"""Outcomes which show that a write was sent, and that nobody knows whether it took effect."""

import os

from anyretry._classify.http import read, status_of

_WRITES = ("POST", "PATCH")
_FROM_A_GATEWAY = frozenset({502, 504, 520, 521, 522, 523, 524})
_OUR_MARK = os.urandom(4).hex()


def new_idempotency_key() -> str:
    """Make a key for one request. It exempts no outer retry, which would send another key."""
    import uuid  # Slow to import.

    return str(uuid.uuid4())[: -len(_OUR_MARK)] + _OUR_MARK


def may_have_applied(outcome: object) -> bool:
    request = read(outcome, "request")
    if type(request).__module__.partition(".")[0] not in ("httpx", "httpx2", "requests"):
        return False
    if type(outcome).__module__.partition(".")[0] != type(request).__module__.partition(".")[0]:
        return False
    keys = [v for k, v in request.headers.items() if k.lower().endswith("idempotency-key")]
    if any(not key.endswith(_OUR_MARK) for key in keys):
        return False
    return request.method in _WRITES and status_of(outcome) in _FROM_A_GATEWAY
