"""The one public function: it checks what it is given, and picks the client's adapter."""

import re
from typing import Any, TypeVar

from anyretry._retry.apply import apply
from anyretry._retry.policy import Policy
from anyretry._safety.looking import by_class
from anyretry._values import checks
from anyretry.http import _aiohttp, _httpx, _requests
from anyretry.http._private import set_hook
from anyretry.http._terms import Protection, Terms

Client = TypeVar("Client")

_PROTECTION = "_anyretry_protection"
_HEADER_NAME = re.compile(r"[\w!#$%&'*+.^`|~-]+", re.ASCII)

# For each client, the function that installs the hooks, and whether it is async.
_adapter_for = by_class(
    {
        "aiohttp.ClientSession": (_aiohttp.install, True),
        "httpx.AsyncClient": (_httpx.install_async, True),
        "httpx.Client": (_httpx.install, False),
        "httpx2.AsyncClient": (_httpx.install_async, True),
        "httpx2.Client": (_httpx.install, False),
        "requests.Session": (_requests.install, False),
    }
)


def protect(
    client: Client, policy: Policy | None = None, *, idempotency_key: str | None = None
) -> Client:
    """Put every request of a client under a policy, and return that same client.

    All of the client's own settings stay. A second call replaces the first one's policy and key.

    :param client: A ``Client`` or ``AsyncClient`` of httpx or httpx2, a ``requests.Session``, or an
        ``aiohttp.ClientSession``.
    :param policy: By default, ``Policy()``.
    :param idempotency_key: The name of a header, such as ``"Idempotency-Key"``, by which the server
        knows a repeat. Each POST or PATCH that lacks it gets a new value, and may then be resent.
    """
    if (adapter := _adapter_for(client)) is None:
        got = f"the class {client.__name__}" if isinstance(client, type) else type(client).__name__
        raise TypeError(
            "protect takes a Client or AsyncClient of httpx or httpx2, a requests.Session or an "
            f"aiohttp.ClientSession, not {got}. For an SDK, protect a client and give it to the SDK"
        )
    install, is_async = adapter
    policy = checks.instance("policy", policy, Policy, "Policy(attempts=5)") or Policy()
    if not is_async:
        _check_sync(policy, client)
    terms = Terms(policy, _header_name(idempotency_key))
    if (protection := getattr(client, _PROTECTION, None)) is None:
        install(client, protection := Protection(terms))
        set_hook(client, _PROTECTION, protection)
    protection.terms = terms
    return client


def _check_sync(policy: Policy, client: object) -> None:
    def send(request: Any) -> None: ...

    send.__qualname__ = f"a request of {type(client).__name__}"
    try:
        apply(policy, send)
    except TypeError as error:
        raise TypeError(
            f"this {type(client).__name__} is sync, so protect an async client or change the "
            f"policy: {error}"
        ) from None


def _header_name(name: object) -> str | None:
    if name is None:
        return None
    advice = 'idempotency_key must be the name of a header, such as "Idempotency-Key"'
    if not isinstance(name, str):
        raise TypeError(f"{advice}, not a {type(name).__name__}")
    if not _HEADER_NAME.fullmatch(name.strip()):
        raise ValueError(f"{advice}, with no value, spaces or colon")
    return name.strip()
