import gc
import os

import pytest
from hypothesis import settings

from anyretry import add_listener
from anyretry._events.repeats import REPEATS
from examples import servers
from tests.support.mariadb import mariadb_server
from tests.support.processes import need
from tests.support.ways import CALL_FORMS, FORMS, Runtime, Way

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")

# Every client talks to loopback only.
os.environ |= {"NO_PROXY": "*", "no_proxy": "*", "AWS_EC2_METADATA_DISABLED": "true"}
os.environ |= {"AWS_CONFIG_FILE": os.devnull, "AWS_SHARED_CREDENTIALS_FILE": os.devnull}


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    report = yield
    if report.skipped and os.environ.get("CI"):
        report.outcome, report.longrepr = "failed", f"CI allows no skips: {report.longrepr}"
    return report


@pytest.fixture(autouse=True)
def no_recent_warnings():
    """Or a test on real time would have its warning held back for an earlier test's."""
    REPEATS.forget()


@pytest.fixture(params=["sync", "asyncio", "trio"])
def runtime(request):
    return Runtime(request.param)


@pytest.fixture(params=["asyncio", "trio"])
def loop(request):
    return Runtime(request.param)


@pytest.fixture(params=FORMS)
def way(runtime, request):
    return Way(runtime, request.param)


@pytest.fixture(params=CALL_FORMS)
def call_way(runtime, request):
    """The forms that see arguments and results."""
    return Way(runtime, request.param)


@pytest.fixture
def events():
    heard = []
    remove = add_listener(heard.append)
    yield heard
    remove()


@pytest.fixture
def no_collector():
    gc.disable()
    yield
    gc.enable()


@pytest.fixture(scope="session")
def postgres_url():
    need("initdb")
    with servers.postgres() as url:
        yield url


@pytest.fixture(scope="session")
def mariadb():
    """The keyword arguments that connect any MySQL driver to an empty database."""
    need("mariadb-install-db")
    with mariadb_server() as login:
        yield login


@pytest.fixture
def redis_server():
    need("redis-server")
    with servers.Redis() as server:
        yield server
