"""A test here that is a coroutine runs once for each client, on that client's runtime."""

import inspect
import socket
import ssl
import warnings
from contextlib import suppress
from types import SimpleNamespace

import anyio
import pytest
import trustme

from anyretry import Policy
from anyretry.http import protect
from tests.http import clients
from tests.http.server import Proxy, Scripted, serving


def pytest_addoption(parser):
    parser.addoption("--megabytes", type=int, default=32, help="of each streamed HTTP body")


def pytest_generate_tests(metafunc):
    if "kind" in metafunc.fixturenames:
        metafunc.parametrize("kind", getattr(metafunc.function, "kinds", clients.ALL))


@pytest.hookimpl(tryfirst=True)
def pytest_pyfunc_call(pyfuncitem):
    test, fixtures = pyfuncitem.obj, pyfuncitem.funcargs
    if not inspect.iscoroutinefunction(test):
        return None

    async def main():
        try:
            await test(**{name: fixtures[name] for name in inspect.signature(test).parameters})
        finally:
            for face in fixtures["faces"]:
                await face.close()

    if (runtime := fixtures["kind"].partition("-")[2]) != "sync":
        anyio.run(main, backend=runtime)
    else:
        with suppress(StopIteration):
            main().send(None)
            raise AssertionError("a sync client's test waited for an event loop")
    return True


@pytest.fixture(autouse=True)
def httpx_drops_its_generators():
    """It does when it is interrupted, protected or not, and trio warns of that."""
    warnings.filterwarnings("ignore", r"Async generator 'http(x|core)", ResourceWarning)


@pytest.fixture
def faces():
    return []


@pytest.fixture
def unprotected(kind, trust, faces):
    def make(**settings):
        faces.append(clients.face_for(kind, trust, **settings))
        return faces[-1]

    return make


@pytest.fixture
def protected(unprotected):
    """Make a client under a policy that has these settings, and does not sleep unless asked to."""

    def make(client=None, idempotency_key=None, **settings):
        face = unprotected(**client or {})
        policy = Policy(**{"base_delay": 0} | settings)
        assert protect(face.client, policy, idempotency_key=idempotency_key) is face.client
        return face

    return make


@pytest.fixture(scope="package")
def trust():
    authority = trustme.CA()
    authority.configure_trust(context := ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT))
    with authority.cert_pem.tempfile() as path:
        yield SimpleNamespace(authority=authority, context=context, path=path)


def tls_for(authority):
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert("127.0.0.1").configure_cert(context)
    return context


@pytest.fixture(scope="package")
def server():
    with serving(Scripted) as running:
        yield running


@pytest.fixture(scope="package")
def tls_server(trust):
    with serving(Scripted, tls_for(trust.authority)) as running:
        yield running


@pytest.fixture(scope="package")
def stranger():
    """A server whose certificate nobody trusts."""
    with serving(Scripted, tls_for(trustme.CA())) as running:
        yield running


@pytest.fixture(scope="package")
def proxy():
    with serving(Proxy) as running:
        yield running


@pytest.fixture(scope="package")
def dead_url():
    with socket.socket() as bound:  # It is held, so that no other server can take the port.
        bound.bind(("127.0.0.1", 0))
        yield f"http://127.0.0.1:{bound.getsockname()[1]}/"


@pytest.fixture
def own_server():
    """A server that the test may stop."""
    with serving(Scripted) as running:
        yield running
