"""What a plain HTTP client was sending, and how far it got.

Few errors say. But the client's frames in the traceback still hold its request or its response.
"""

from collections.abc import Callable, Iterator, Mapping
from types import FrameType
from typing import Any

from anyretry._classify.http import WRITES
from anyretry._classify.origins import held_in, mishaps
from anyretry._classify.resends import was_resent
from anyretry._safety.failures import HTTP_CLIENTS, Failure
from anyretry._safety.looking import by_class, is_one_of, stored

# Where errors and frames keep them. An earlier hop comes first, since a redirect may turn a POST
# into a GET.
_HOLDERS = ("history", "response", "self", "request", "_request", "req", "request_info")

# A request counts as sent unless something shows that it was not, so a rename in a client can cost
# a retry, but cannot cause a duplicate.
_CONNECTING = frozenset({"connect", "_connect", "_get_conn", "wait_for_connection"})
_REDIRECTING = frozenset({"http_error_302", "resolve_redirects"})
_is_failure_to_connect = is_one_of(
    *("builtins.ConnectionRefusedError", "socket.gaierror", "requests.ConnectTimeout"),
    *("httpx.ConnectError", "httpx.ConnectTimeout", "httpx.PoolTimeout"),
    *("httpx2.ConnectError", "httpx2.ConnectTimeout", "httpx2.PoolTimeout"),
    *("httpx.ProxyError", "httpx2.ProxyError", "aiohttp.ClientHttpProxyError"),
    *("aiohttp.ClientConnectorError", "aiohttp.ConnectionTimeoutError"),
    *("urllib3.ConnectTimeoutError", "urllib3.EmptyPoolError"),
)


class Exchange:
    def __init__(self, status: int | None = None) -> None:
        self.status = status  # If it was the status that failed the call.
        self.method: str | None = None  # Of the first hop.
        self.is_harmless = False  # That method is no write, so the rest need not be learnt.
        self.was_sent = True
        self.was_redirected = False
        self.was_resent = False  # By `protect`, after a send whose fate is unknown.
        self._tables: list[Any] = []
        self._known: dict[int, object] = {}  # Frame after frame holds the same request.

    def note(self, method: Any, headers: Any = None) -> None:
        if self.method is None and method is not None:
            self.method = _text(method).upper()
            self.is_harmless = self.method not in WRITES
        if headers is not None:
            self._tables.append(headers)

    def headers(self) -> Iterator[tuple[str, str]]:
        """Yield those of every hop, with names in lower case. This is slow, so ask for it last."""
        for table in self._tables:
            try:
                yield from [(_text(name).lower(), _text(value)) for name, value in table.items()]
            except mishaps():
                continue

    def learn(self, value: Any) -> None:
        """Take what there is to know from a request, a response, or a list of earlier responses."""
        if type(value) in (list, tuple):
            for hop in value[:32]:
                if _reader(hop):
                    self.learn(hop)
                    # An earlier response may also be a challenge to log in.
                    self.was_redirected |= 300 <= (stored_status(hop) or 0) < 400
        elif (reader := _reader(value)) and id(value) not in self._known:
            self._known[id(value)] = value
            self.was_resent |= was_resent(value)
            try:
                reader(self, value)
            except mishaps():  # Made by hand, as in a test, with parts missing.
                return

    def search(self, variables: Mapping[str, Any]) -> None:
        for name in _HOLDERS:
            if name in variables and not self.is_harmless:
                self.learn(variables[name])


def exchange_of(response: object) -> Exchange:
    exchange = Exchange(stored_status(response))
    exchange.learn(response)
    return exchange


def write_behind(failure: Failure) -> Exchange | None:
    """Give the exchange that failed, unless there is none, or it is known to be no write."""
    exchange = Exchange()
    is_possible = False
    for package, frame in failure.frames:
        if package in HTTP_CLIENTS:
            is_possible = True
            _learn_from_frame(exchange, package, frame)
            if exchange.is_harmless:
                return None
    is_running = False
    for error in failure.errors:
        if held := error.__dict__:
            is_possible = True
            is_running |= bool(held.get("still_running"))
            exchange.was_resent |= was_resent(error)
            exchange.search(held)
            exchange.status = exchange.status or _failing(held.get("response")) or _failing(error)
    if exchange.is_harmless or not is_possible:
        return None
    if exchange.method is None and "aiohttp" in failure.packages:
        exchange.learn(_response_being_streamed(failure))

    if is_running:
        exchange.was_sent = True  # Or it soon will be, by the abandoned thread.
    elif any(map(_is_failure_to_connect, failure.errors)):
        exchange.was_sent, exchange.status = False, None  # Any status is a proxy's.
    return exchange


def _learn_from_frame(exchange: Exchange, package: str, frame: FrameType) -> None:
    function, local = frame.f_code.co_name, frame.f_locals
    exchange.was_sent &= function not in _CONNECTING
    exchange.was_redirected |= function in _REDIRECTING
    if package == "urllib3" and function in ("request", "urlopen"):
        exchange.was_redirected |= bool(local.get("redirect_location"))
        exchange.note(local.get("method"), local.get("headers"))
    exchange.search(local)


def _response_being_streamed(failure: Failure) -> object:
    """Find the owner of aiohttp's `response.content`, which only the caller still holds."""
    readers = [frame.f_locals.get("self") for name, frame in failure.frames if name == "aiohttp"]
    frames = (frame for name, frame in failure.frames if name != "anyretry")
    for response in held_in(frames, "aiohttp.ClientResponse"):
        content = stored(response).get("content")
        if any(content is reader for reader in readers):
            return response
    return None


def _text(value: object) -> str:
    return value.decode("latin-1") if isinstance(value, bytes) else str(value)


def stored_status(value: object) -> int | None:
    name = _status_attribute(value)
    status = vars(value).get(name) if name else None
    return status if isinstance(status, int) else None


def _failing(value: object) -> int | None:
    status = stored_status(value)
    return status if status is not None and status >= 400 else None


def _request(exchange: Exchange, request: Any) -> None:
    exchange.note(request.method, request.headers)


def _response(exchange: Exchange, response: Any) -> None:
    exchange.learn(response.history)
    exchange.learn(response.request)


def _aiohttp_response(exchange: Exchange, response: Any) -> None:
    exchange.learn(response._history)  # `history` would cache a list that is not yet complete.
    exchange.learn(response.request_info)


def _urllib_request(exchange: Exchange, request: Any) -> None:
    exchange.note(request.get_method(), dict(request.header_items()))


def _urllib_response(exchange: Exchange, response: Any) -> None:
    # urllib sets this. Others who use `http.client` are not ours to judge.
    if "url" in vars(response):
        exchange.note(response._method)


def _urllib3_response(exchange: Exchange, response: Any) -> None:
    for hop in response.retries.history if response.retries else ():
        exchange.note(hop.method)
        exchange.was_redirected |= bool(hop.redirect_location)
    exchange.note(response._original_response._method)


_READERS: dict[str, Callable[[Exchange, Any], None]] = {
    "aiohttp.ClientRequest": _request,
    "aiohttp.ClientResponse": _aiohttp_response,
    "aiohttp.RequestInfo": _request,
    "http.HTTPResponse": _urllib_response,
    "httpx.Request": _request,
    "httpx.Response": _response,
    "httpx2.Request": _request,
    "httpx2.Response": _response,
    "requests.PreparedRequest": _request,
    "requests.Response": _response,
    "urllib.Request": _urllib_request,
    "urllib3.HTTPResponse": _urllib3_response,
}
_reader = by_class(_READERS)
_status_attribute = by_class(
    {
        "aiohttp.ClientResponse": "status",
        "aiohttp.ClientResponseError": "status",
        "http.HTTPResponse": "status",
        "httpx.Response": "status_code",
        "httpx2.Response": "status_code",
        "requests.Response": "status_code",
        "urllib.HTTPError": "code",
        "urllib3.HTTPResponse": "status",
    }
)
