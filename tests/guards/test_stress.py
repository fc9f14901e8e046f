import gc
import tracemalloc
from contextlib import suppress

from anyretry import Bulkhead, CancelToken, CircuitBreaker, RateLimit, RetryBudget, retrying, scope
from anyretry.testing import VirtualClock
from tests.guards import stress


def test_no_limit_is_exceeded_and_no_permit_lost():
    counts = stress.run(2000)
    assert all(counts[outcome] for outcome in ("Aborted", "event retry", "event waited"))


def test_memory_is_constant_in_the_number_of_calls():
    clock, token = VirtualClock(), CancelToken()
    guards = [CircuitBreaker(clock=clock), RateLimit(9, clock=clock), Bulkhead(3)]

    @retrying(attempts=1, cancel=token, guards=guards, budget=RetryBudget(clock=clock))
    def work(n):
        clock.advance(1)
        if n % 3 == 0:
            raise ConnectionError

    def memory_after(calls):
        for n in range(calls):
            with scope(cancel=CancelToken(token)), suppress(ConnectionError):
                work(n)
        gc.collect()
        return tracemalloc.get_traced_memory()[0]

    tracemalloc.start()
    try:
        assert -memory_after(500) + memory_after(5000) < 10_000
    finally:
        tracemalloc.stop()
