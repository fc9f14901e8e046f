import time

import pytest

from anyretry.testing import virtual_time
from tests.support.faults import faulty_urls


@pytest.fixture(scope="package")
def url():
    with faulty_urls() as url:
        yield url


@pytest.fixture
def no_sleep(monkeypatch):
    """Take the waits out of our retries, and out of the clients' own."""
    monkeypatch.setattr(time, "sleep", lambda seconds: None)
    with virtual_time():
        yield
