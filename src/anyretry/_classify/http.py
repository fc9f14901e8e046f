"""HTTP statuses and headers, wherever clients keep them."""

from functools import partial
from typing import Any

from anyretry._classify import bodies
from anyretry._classify.hints import Headers, asked_wait, is_used_up, quota_wait, retry_after_wait
from anyretry._classify.origins import is_a, lineage, mishaps, package_of
from anyretry._classify.trailers import trailer_wait
from anyretry._classify.verdict import NO_EFFECT, PERMANENT, THROTTLED, TRANSIENT, Verdict
from anyretry._errors import Rejected, underlying

WRITES = ("POST", "PATCH")  # The methods that are not safe to send twice.
TRANSIENT_STATUSES = frozenset({408, 429, 502, 503, 504, 520, 521, 522, 523, 524, 529})

_OTHER_PROTOCOLS = frozenset({"aiosmtplib", "amqp", "curl_cffi"})  # Their `code` is no status.
_RESPONSE_NAMES = ("response", "resp", "meta")
_SIGNS_OF_A_REPLY = (*_RESPONSE_NAMES, "headers", "get")  # httplib2's is its own headers.
_LONGEST_HEADER = 400


def read(source: object, name: str) -> Any:
    """Read an attribute that may be missing, or a property that raises."""
    try:
        return getattr(source, name, None)
    except mishaps():
        return None


def holders_of(source: object) -> tuple[Any, ...]:
    """List the objects that may have the status and headers: the error, and its response."""
    for name in _RESPONSE_NAMES:
        # Not a truth test: a failed requests.Response is false.
        if (response := read(source, name)) is not None:
            return source, response
    return (source,)


def status_of(source: object) -> int | None:
    """Find the HTTP status of an error or a response."""
    return _status_in(holders_of(source))


def _status_in(holders: tuple[Any, ...]) -> int | None:
    try:
        for holder in holders:
            if type(holder) is dict and "ResponseMetadata" in holder:  # botocore
                status = holder["ResponseMetadata"].get("HTTPStatusCode")
            else:
                for name in ("status_code", "status", "http_status"):
                    if (status := read(holder, name)) is not None and isinstance(status, int):
                        break
            if status is not None and isinstance(status, int) and 100 <= status <= 599:
                return int(status)
        # `code` is taken only as stored: as a property it is often deprecated, and warns.
        source = holders[0]
        code = getattr(source, "__dict__", {}).get("code") or getattr(type(source), "code", None)
        if isinstance(code, int) and 100 <= code <= 599:
            return None if package_of(type(source)) in _OTHER_PROTOCOLS else int(code)
    except mishaps():
        pass
    return None


def headers_of(source: object) -> Headers:
    """Give a function that finds a header, by its lower-case name, in an error or a response."""
    return _headers_in(holders_of(source))


def _headers_in(holders: tuple[Any, ...]) -> Headers:
    tables = []
    for holder in holders:
        table = read(holder, "headers")
        if table is None and isinstance(holder, dict):  # botocore, or httplib2
            table = holder.get("ResponseMetadata", {}).get("HTTPHeaders", holder)
        if table is not None:
            tables.append(_in_lower_case(table))
    return partial(_look_up, tables)


def _in_lower_case(table: Any) -> Any:
    """Give a table that finds lower-case names. The clients' own classes do, and a dict may not."""
    # Most headers that we ask for are absent, which httpx and requests find out by raising an
    # error. So we copy what they store, for as long as they keep it under these names.
    cls: type = type(table)
    kind = lineage(cls)[0]
    if kind in ("httpx.Headers", "httpx2.Headers") and (rows := getattr(table, "_list", None)):
        copy = {name.decode("latin-1"): value for _, name, value in rows}
        return copy if len(copy) == len(rows) else table  # Which joins a repeated header.
    if kind == "requests.CaseInsensitiveDict" and (pairs := getattr(table, "_store", None)):
        return {name: value for name, (_, value) in pairs.items()}
    if isinstance(table, dict):
        return {str(name).strip().lower(): value for name, value in table.items()}
    return table


def _look_up(tables: list[Any], name: str) -> str | None:
    for table in tables:
        try:
            if (value := table.get(name)) is None:
                continue
        except mishaps():
            continue
        if isinstance(value, bytes):
            value = value.decode("latin-1")
        if isinstance(value, (str, int, float)):
            text = str(value).strip()
            return text if len(text) <= _LONGEST_HEADER else None
    return None


def header(source: object, name: str) -> str | None:
    """Find a header, by its lower-case name, in an error or a response."""
    return headers_of(source)(name)


def codes_of(source: object) -> list[str]:
    return bodies.codes_in(bodies.body_of(holders_of(source)))


def by_status(source: object, wants_proof: bool = True) -> Verdict | None:
    """Judge by the HTTP status. It is quicker if no proof is wanted that there was no effect."""
    holders = holders_of(source)
    status = _status_in(holders)
    if status is None or status < 400:
        return None  # An error that carries a successful response is about something else.
    if status == 429:
        return PERMANENT if bodies.says_unpaid(codes_of(source)) else THROTTLED
    if status == 403:
        return THROTTLED if _forbidden_for_now(source) else PERMANENT
    if status == 503 and wants_proof and retry_after_wait(_headers_in(holders)) is not None:
        return NO_EFFECT  # Only a server that turns a request away on purpose names a time.
    return TRANSIENT if status in TRANSIENT_STATUSES else PERMANENT


def _forbidden_for_now(source: object) -> bool:
    """GitHub and Google, among others, throttle with a 403."""
    headers, codes = headers_of(source), codes_of(source)
    return not bodies.says_unpaid(codes) and (
        asked_wait(headers) is not None or is_used_up(headers) or bodies.says_too_fast(codes)
    )


def is_transient_response(response: object) -> bool:
    """Tell whether a returned response is worth another try.

    True for status 408, 429, 502, 503, 504, 520 to 524 and 529, and for a 403 that is throttling.
    For ``retry_on_result``, with clients that do not raise on a bad status.
    """
    try:
        return (by_status(response, wants_proof=False) or PERMANENT).transient
    except mishaps():
        return False


def retry_after(error_or_response: object) -> float | None:
    """Give the seconds that the server asked us to wait, or ``None``.

    Reads ``Retry-After`` and its relatives in milliseconds, gRPC pushback, Google's ``RetryInfo``,
    and the reset time of a quota that is used up. It looks at the object itself, its causes, and a
    group's members. Of several, the longest counts.
    """
    source = error_or_response
    try:
        if getattr(source, "__cause__", None) is None and not isinstance(source, ExceptionGroup):
            return _hint_in(source)  # The usual case, which is worth keeping quick.
        hints = [hint for hint in map(_hint_in, underlying(source)) if hint is not None]
        return max(hints, default=None)
    except mishaps():
        return None


def _hint_in(source: Any) -> float | None:
    cls = type(source)
    if cls.__module__ == "builtins" and not getattr(source, "__dict__", None):
        return None
    if issubclass(cls, Rejected):
        return source.retry_after  # type: ignore[no-any-return]
    if is_a(source, "grpc.RpcError"):
        return trailer_wait(source)
    for name in _SIGNS_OF_A_REPLY:
        if hasattr(source, name):
            break
    else:
        return None
    holders = holders_of(source)
    headers = _headers_in(holders)
    if (wait := asked_wait(headers)) is not None:
        return wait
    is_googles = is_a(source, "google.GoogleAPICallError")
    details = source.details if is_googles else bodies.body_of(holders).get("details")
    return quota_wait(headers) if (wait := bodies.retry_info(details)) is None else wait
