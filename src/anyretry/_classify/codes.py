"""The standard codes that many libraries share: errno and SQLSTATE."""

import errno
import re

from anyretry._classify.http import read
from anyretry._classify.verdict import NO_EFFECT, PERMANENT, TRANSIENT, Verdict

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
    "08S01": TRANSIENT,  # Connections failure
    "40001": NO_EFFECT,  # Serialization failure
    "40P01": NO_EFFECT,  # Deadlock
    "53300": NO_EFFECT,  # Too many connections
    "57P01": TRANSIENT,  # Backend terminated
    "57P02": TRANSIENT,  # Crash shutdown
    "57P03": NO_EFFECT,  # Starting up or shutting down
    "57P05": TRANSIENT,  # Idle session closed
}


def by_errno(error: OSError) -> Verdict | None:
    if error.errno is not None:
        return _ERRNOS.get(error.errno)
    # When every address of a name fails, asyncio keeps nothing but the text.
    text = error.args[0] if error.args else None
    if isinstance(text, str) and text.startswith("Multiple exceptions: "):
        codes = re.findall(r"\[Errno (\d+)\]", text)
        if codes and all(int(code) in _ERRNOS for code in codes):
            return NO_EFFECT
    return None


def by_sqlstate(error: BaseException) -> Verdict | None:
    return sqlstate_verdict(read(error, "sqlstate") or read(error, "pgcode"))


def sqlstate_verdict(code: object) -> Verdict | None:
    return _SQLSTATES.get(code, PERMANENT) if isinstance(code, str) else None
