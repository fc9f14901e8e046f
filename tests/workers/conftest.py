from contextlib import ExitStack

import pytest

from anyretry.redis import RedisStore
from tests.support.processes import need
from tests.workers.servers import Proxy, client_of
from tests.workers.support import patient


@pytest.fixture(autouse=True, scope="session")
def _redis_is_installed():
    need("redis-server")


@pytest.fixture
def stack():
    with ExitStack() as stack:
        yield stack


@pytest.fixture
def worker(redis_server):
    """Give a function that builds stores. Each store stands for one worker."""

    def worker(url=None, **settings):
        url = patient(redis_server.url) if url is None else url
        return stack.enter_context(RedisStore(url, **{"sync_every": 0.05} | settings))

    with ExitStack() as stack:
        yield worker


@pytest.fixture
def client(redis_server):
    with client_of(redis_server) as client:
        yield client


@pytest.fixture
def proxy(redis_server):
    with Proxy(redis_server) as proxy:
        yield proxy
