"""anyretry's pytest plugin. It lives outside the package, so that loading it imports nothing."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

import pytest

if TYPE_CHECKING:
    from anyretry.testing import VirtualClock


@pytest.fixture
def retry_clock() -> Iterator["VirtualClock"]:
    """Run the test in anyretry's virtual time, where backoffs are instant."""
    from anyretry.testing import virtual_time

    with virtual_time() as clock:
        yield clock
