"""The codes and phrases that many libraries share: errno, SQLSTATE, and a proxy's refusal."""

import errno
import re

from anyretry._classify.http import TRANSIENT_STATUSES, read
from anyretry._classify.verdict import NO_EFFECT, PERMANENT, TRANSIENT, Verdict

# For libraries written in C, which keep nothing of a cause but its words.
UNKNOWN_HOST = ("Name or service not known", "nodename nor servname", "No address associated")
BAD_TLS = (
    *("CERTIFICATE_VERIFY_FAILED", "certificate verify failed"),
    *("WRONG_VERSION_NUMBER", "wrong version number"),
)

_LONGEST_TEXT = 4000

_ERRNOS = {
    errno.ECONNREFUSED: NO_EFFECT,
    errno.EADDRNOTAVAIL: NO_EFFECT,  # Out of ports, or no IPv6 for one of a name's addresses.
    # The rest can also end a connection that has carried a request.
    errno.ECONNABORTED: TRANSIENT,
    errno.ECONNRESET: TRANSIENT,
    errno.EHOSTDOWN: TRANSIENT,
    errno.EHOSTUNREACH: TRANSIENT,
    errno.ENETDOWN: TRANSIENT,
    errno.ENETRESET: TRANSIENT,
    errno.ENETUNREACH: TRANSIENT,
    errno.EPIPE: TRANSIENT,
    errno.ETIMEDOUT: TRANSIENT,
}

_SQLSTATES = {
    "08000": TRANSIENT,  # Connection exception
    "08001": NO_EFFECT,  # Could not connect
    "08003": TRANSIENT,  # Connection does not exist
    "08006": TRANSIENT,  # Connection failure
    "08007": TRANSIENT,  # Lost during commit
    "08S01": TRANSIENT,  # Link failure
    "25P03": TRANSIENT,  # Cut off for idling in a transaction
    "40001": NO_EFFECT,  # Serialization failure
    "40P01": NO_EFFECT,  # Deadlock
    "53300": NO_EFFECT,  # Too many connections
    "57P01": TRANSIENT,  # Backend terminated
    "57P02": TRANSIENT,  # Crash shutdown
    "57P03": NO_EFFECT,  # Starting up or shutting down
    "57P05": TRANSIENT,  # Idle session closed
    "HYT01": TRANSIENT,  # ODBC's connection timeout
}

# PgBouncer gives all its own errors the code that PostgreSQL keeps for a client's mistake.
_POOLER_CODE = "08P01"
_POOLER_REFUSED = (
    "cannot connect to server",
    "client connections exceeded",
    "client_login_timeout",
    "no more connections allowed",
    "query_wait_timeout",
    "server login has been failing",
)
_POOLER_HUNG_UP = (
    "client_idle_timeout",
    "idle transaction timeout",
    "server conn crashed",
    "server shutting down",
)


def mentions(text: object, *phrases: str) -> bool:
    start = str(text)[:_LONGEST_TEXT]
    return any(phrase in start for phrase in phrases)


def unquoted(text: object) -> str:
    """Drop the names in a message, which could say anything."""
    return re.sub(r'"[^"]*"', "", str(text)[:_LONGEST_TEXT])


def by_errno(error: OSError) -> Verdict | None:
    if error.errno is not None:
        return _ERRNOS.get(error.errno)
    text = error.args[0] if error.args else None
    if not isinstance(text, str):
        return None
    # When every address of a name fails, asyncio keeps nothing but the text.
    if text.startswith("Multiple exceptions: "):
        codes = re.findall(r"\[Errno (\d+)\]", text)
        if codes and all(int(code) in _ERRNOS for code in codes):
            return NO_EFFECT
    return by_tunnel(text, "^Tunnel connection failed: ")


def by_tunnel(text: str, lead: str) -> Verdict | None:
    """Judge a proxy's answer to CONNECT, whose status survives only as text, after `lead`."""
    if (found := re.search(lead + r"(\d{3})\b", text)) is None:
        return None
    return NO_EFFECT if int(found[1]) in TRANSIENT_STATUSES else PERMANENT


def by_sqlstate(error: BaseException) -> Verdict | None:
    return sqlstate_verdict(read(error, "sqlstate") or read(error, "pgcode"), error)


def sqlstate_verdict(code: object, message: object) -> Verdict | None:
    if code == _POOLER_CODE:
        return by_pooler_text(unquoted(message)) or PERMANENT
    return _SQLSTATES.get(code, PERMANENT) if isinstance(code, str) else None


def by_pooler_text(text: str) -> Verdict | None:
    if mentions(text, "authentication failed", "does not exist"):
        return PERMANENT  # It may be passing on why its own login failed.
    if mentions(text, *_POOLER_REFUSED):
        return NO_EFFECT
    return TRANSIENT if mentions(text, *_POOLER_HUNG_UP) else None
