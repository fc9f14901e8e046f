"""Outcomes which show that a write was sent, and that nobody knows whether it took effect."""

import os
from typing import Any

from anyretry._classify.http import WRITES, status_of
from anyretry._classify.judge import is_transient
from anyretry._classify.origins import frames_of, package_at
from anyretry._classify.resends import was_resent
from anyretry._safety import drivers
from anyretry._safety.commits import is_lost_commit
from anyretry._safety.exchanges import Exchange, exchange_of, stored_status, write_behind
from anyretry._safety.failures import HTTP_CLIENTS, Failure
from anyretry._safety.looking import is_one_of

_FROM_A_GATEWAY = frozenset({502, 504, 520, 521, 522, 523, 524})
SENDERS = drivers.PACKAGES | HTTP_CLIENTS
_OUR_MARK = os.urandom(4).hex()

# These resend such calls themselves, so their makers have vouched for them.
_SDKS = frozenset(
    {
        *("anthropic", "openai", "stripe", "azure", "elastic_transport", "elasticsearch"),
        *("aiobotocore", "boto3", "botocore", "google", "googleapiclient"),
    }
)
_SDK_HEADER = "x-stainless-retry-count"  # Sent by every SDK that is built as openai's is.
_is_status_error = is_one_of(
    *("aiohttp.ClientResponseError", "requests.HTTPError"),
    *("httpx.HTTPStatusError", "httpx2.HTTPStatusError"),
)


def new_idempotency_key() -> str:
    """Make a key for one request. It exempts no outer retry, which would send another key."""
    import uuid  # Slow to import.

    return str(uuid.uuid4())[: -len(_OUR_MARK)] + _OUR_MARK


def is_refusal(error: Any) -> bool:
    """Tell the commonest failure, which leaves no write or transaction to look into.

    It is the server's own no to the only request sent, from the caller's `raise_for_status`.
    """
    if not _is_status_error(error) or error.__context__ is not None or error.__cause__ is not None:
        return False
    frames = frames_of(error)
    if not frames or frames[-1].f_code.co_name != "raise_for_status":
        return False
    response: Any = frames.pop().f_locals.get("self")
    return (
        SENDERS.isdisjoint(map(package_at, frames))
        and (status := stored_status(response)) is not None
        and status not in _FROM_A_GATEWAY
        and not (getattr(response, "history", True) or was_resent(response) or was_resent(error))
    )


def may_have_applied(outcome: object, failures: list[Failure]) -> bool:
    """Tell whether a transient error or response follows a POST, a PATCH or a COMMIT."""
    if not failures:
        return _is_in_doubt(exchange_of(outcome))
    for failure in failures:
        if is_lost_commit(failure) or _is_lost_request(failure):
            # An error that the attempt was merely handling may be a plain no from the server.
            head = failure.errors[0]
            if head is outcome or not isinstance(head, Exception) or is_transient(head):
                return True
    return False


def _is_lost_request(failure: Failure) -> bool:
    if _SDKS.isdisjoint(failure.packages):
        return _is_in_doubt(write_behind(failure))
    if "stripe" not in failure.packages or not _is_keyed_by_stripe_alone(failure):
        return False
    if status := status_of(failure.errors[0]):
        return status in _FROM_A_GATEWAY
    return (exchange := write_behind(failure)) is not None and exchange.was_sent


def _is_keyed_by_stripe_alone(failure: Failure) -> bool:
    """Stripe's SDK resends a POST under one key, but makes a new key if we call it again."""
    for package, frame in failure.frames:
        if package == "stripe" and frame.f_code.co_name in ("request", "request_async"):
            local = frame.f_locals
            if "options" in local:
                is_keyed = (local["options"] or {}).get("idempotency_key")
                return str(local.get("method")).upper() in WRITES and not is_keyed
    return False


def _is_in_doubt(exchange: Exchange | None) -> bool:
    if exchange is None or exchange.method not in WRITES:
        return False
    is_lost = exchange.was_sent if exchange.status is None else exchange.status in _FROM_A_GATEWAY
    if not (is_lost or exchange.was_redirected or exchange.was_resent):
        return False
    return not any(
        name == _SDK_HEADER
        or (name.endswith("idempotency-key") and value and not value.endswith(_OUR_MARK))
        for name, value in exchange.headers()
    )
