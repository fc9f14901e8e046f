"""What a gRPC server says about retrying, in the metadata that ends a failed call."""

from collections.abc import Iterator
from typing import Any

from anyretry._classify.hints import number

_PUSHBACK = "grpc-retry-pushback-ms"


def forbids_retry(error: Any) -> bool:
    """By gRPC's retry design, a pushback that is negative or unreadable means "do not retry"."""
    pushback = _trailers(error).get(_PUSHBACK)
    return pushback is not None and number(pushback) is None


def trailer_wait(error: Any) -> float | None:
    trailers = _trailers(error)
    if _PUSHBACK in trailers:
        milliseconds = number(trailers[_PUSHBACK])
        return None if milliseconds is None else milliseconds / 1000
    try:
        return _retry_info(trailers.get("grpc-status-details-bin", b""))
    except (IndexError, KeyError, TypeError, ValueError):
        return None


def _trailers(error: Any) -> dict[str, Any]:
    metadata = error.trailing_metadata() if hasattr(error, "trailing_metadata") else None
    return dict(iter(metadata or ()))


def _retry_info(status: bytes) -> float | None:
    """Follow the field numbers of google.rpc.Status down to the delay, without protobuf."""
    for field, packed in _fields(status):
        detail = dict(_fields(packed)) if field == 3 else {}
        if detail.get(1, b"")[-20:] == b"google.rpc.RetryInfo":
            duration = dict(_fields(dict(_fields(detail[2]))[1]))
            seconds, nanoseconds = duration.get(1, 0), duration.get(2, 0)
            is_negative = max(seconds, nanoseconds) >= 2**63
            return None if is_negative else float(seconds + nanoseconds / 1e9)
    return None


def _fields(message: bytes) -> Iterator[tuple[int, Any]]:
    """Decode a message whose fields are all integers or strings of bytes."""
    at = 0
    while at < len(message):
        key, at = _varint(message, at)
        value, at = _varint(message, at)
        if key & 7 == 2:
            yield key >> 3, message[at : at + value]
            at += value
        else:
            yield key >> 3, value


def _varint(message: bytes, at: int) -> tuple[int, int]:
    value = 0
    for index in range(10):
        value |= (message[at + index] & 0x7F) << 7 * index
        if message[at + index] < 0x80:
            return value, at + index + 1
    raise ValueError("not a varint")
