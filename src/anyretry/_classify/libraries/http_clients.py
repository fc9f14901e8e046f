"""Plain HTTP clients."""

from typing import Any

from anyretry._classify.codes import BAD_TLS, by_tunnel, mentions
from anyretry._classify.origins import package_of
from anyretry._classify.verdict import (
    CONNECTING,
    NETWORK,
    NO_EFFECT,
    PERMANENT,
    TRANSIENT,
    Answer,
    Rules,
)


def _httpx_connecting(error: Exception) -> Answer:
    # Only its own transport keeps these classes for a failure to connect. Those built on aiohttp
    # use them for a dropped reply too.
    cause = error.__cause__
    is_own = cause is None or package_of(type(cause)) in ("httpcore", "httpcore2")
    return CONNECTING if is_own else NETWORK


_HTTPCORE: Rules = {
    "ConnectError": CONNECTING,
    "ConnectTimeout": NO_EFFECT,
    "PoolTimeout": NO_EFFECT,
    "TimeoutException": TRANSIENT,
    "NetworkError": NETWORK,
    "ProxyError": lambda error: by_tunnel(str(error), "^"),
    "RemoteProtocolError": TRANSIENT,
    "LocalProtocolError": PERMANENT,
    "UnsupportedProtocol": PERMANENT,
}
_HTTPX: Rules = _HTTPCORE | {
    "ConnectError": _httpx_connecting,
    "ConnectTimeout": _httpx_connecting,
    "TooManyRedirects": PERMANENT,
}

_CURL_TRANSIENT = {
    7,  # Could not connect
    16,  # HTTP/2 framing
    18,  # Partial body
    28,  # Timed out
    35,  # TLS handshake
    52,  # No reply
    55,  # Could not send
    56,  # Could not receive
    92,  # HTTP/2 stream reset
}


def _curl(code: int, text: str) -> Answer:
    if not code:
        return None  # Not libcurl's own error, but one for a status.
    if verdict := by_tunnel(text, "(?:tunnel failed, response|URL returned error:) "):
        return TRANSIENT if verdict.transient else PERMANENT
    return TRANSIENT if code in _CURL_TRANSIENT and not mentions(text, *BAD_TLS) else PERMANENT


def _pycurl(error: Any) -> Answer:
    return _curl(*error.args) if len(error.args) == 2 else PERMANENT


RULES: dict[str, Rules] = {
    "aiohttp": {
        "ClientConnectorError": CONNECTING,
        "ConnectionTimeoutError": NO_EFFECT,
        "ClientOSError": NETWORK,
        "ClientPayloadError": NETWORK,
        "ContentEncodingError": PERMANENT,
        "ContentLengthError": TRANSIENT,  # These two have a made-up status of 400.
        "TransferEncodingError": TRANSIENT,
        "ServerDisconnectedError": TRANSIENT,
    },
    "curl_cffi": {"CurlError": lambda error: _curl(error.code, str(error))},
    "http": {"IncompleteRead": TRANSIENT},
    "httpcore": _HTTPCORE,
    "httpcore2": _HTTPCORE,
    "httpx": _HTTPX,
    "httpx2": _HTTPX,
    "pycurl": {"error": _pycurl},
    "requests": {
        "ChunkedEncodingError": TRANSIENT,
        "ConnectTimeout": CONNECTING,
        "SSLError": None,
        "ConnectionError": NETWORK,
        "Timeout": TRANSIENT,
        # An SDK may wrap these in its class for a network failure.
        **dict.fromkeys(("InvalidSchema", "InvalidURL", "MissingSchema"), PERMANENT),
    },
    "tornado": {"HTTPStreamClosedError": TRANSIENT, "HTTPTimeoutError": TRANSIENT},
    "urllib3": {
        "ConnectTimeoutError": CONNECTING,
        "EmptyPoolError": NO_EFFECT,
        "ProtocolError": NETWORK,
        "TimeoutError": TRANSIENT,
    },
}
