import pytest

from tests.support.faults import faulty_urls


@pytest.fixture(scope="package")
def url():
    with faulty_urls() as url:
        yield url
