import pytest
import stamina.instrumentation


@pytest.fixture(autouse=True)
def quiet_stamina():
    """By default it prints each retry, and registers a counter with Prometheus."""
    stamina.instrumentation.set_on_retry_hooks([])
