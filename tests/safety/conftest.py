import gc
from contextlib import closing
from urllib.parse import urlsplit

import pytest

from tests.safety.backend import running_backend

# For a module in which a client leaks a socket of its own, which must not fail some later test.
LEAKY = [
    pytest.mark.filterwarnings("ignore::ResourceWarning"),
    pytest.mark.usefixtures("_collect_leaks", "_let_go_of_errors"),
]


@pytest.fixture(scope="module")
def _collect_leaks():
    yield
    gc.collect()


@pytest.fixture
def _let_go_of_errors(events):
    yield
    events.clear()


@pytest.fixture(scope="session")
def _backend():
    with running_backend() as backend:
        yield backend


@pytest.fixture
def backend(_backend):
    _backend.forget()
    return _backend


@pytest.fixture(scope="session")
def django_settings():
    import django.conf

    if not django.conf.settings.configured:
        django.conf.settings.configure()
    django.setup()


@pytest.fixture
def postgres(postgres_url):
    from tests.safety.databases import POSTGRES, Server

    url = urlsplit(postgres_url)
    login = {"host": url.hostname, "port": url.port, "database": url.path[1:]}
    server = Server(login | {"user": url.username, "password": url.password}, POSTGRES["psycopg"])
    with closing(server.admin):
        yield server


@pytest.fixture
def mysql(mariadb):
    from tests.safety.databases import MYSQL, Server

    server = Server(mariadb, MYSQL["pymysql"])
    with closing(server.admin):
        yield server


@pytest.fixture
def server(request, driver):
    """The database that suits the test's driver."""
    from tests.safety.databases import POSTGRES

    return request.getfixturevalue("postgres" if driver in POSTGRES else "mysql")
