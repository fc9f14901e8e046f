"""A successful call through each guard."""

import circuitbreaker
import interlock
import nopanic
import pybreaker
import pyresilience as pr

from anyretry import Bulkhead, CircuitBreaker, Hedge, PerKey, RateLimit, Timeout, fallback, retrying
from tests.benchmarks.peers import POLICY, PYRESILIENCE, async_work, nopanic_retry, work
from tests.benchmarks.timing import OURS, Result, awaiting, calling, race

PLENTY = 10**9
BREAKER = {"circuit_breaker": pr.CircuitBreakerConfig()}
BULKHEAD = {"bulkhead": pr.BulkheadConfig(10)}
LIMIT = {"rate_limiter": pr.RateLimiterConfig(PLENTY)}


def guards():
    for suffix, loop, fn in [("", calling, work), (", async", awaiting, async_work)]:
        three = [CircuitBreaker(), RateLimit(PLENTY, burst=PLENTY), Bulkhead(10)]
        cases = {
            "CircuitBreaker": {
                OURS: CircuitBreaker(),
                "nopanic": nopanic.circuit_breaker(),
                "pyresilience": pr.resilient(**BREAKER),
                "interlock-cb": interlock.CircuitBreaker(name="bench"),
                "circuitbreaker": circuitbreaker.circuit,
                # Its async support is for Tornado only.
                **({} if suffix else {"pybreaker": pybreaker.CircuitBreaker()}),
            },
            "Bulkhead": {
                OURS: Bulkhead(10),
                "nopanic": nopanic.bulkhead(10),
                "pyresilience": pr.resilient(**BULKHEAD),
            },
            "RateLimit": {
                OURS: RateLimit(PLENTY, burst=PLENTY),
                "nopanic": nopanic.rate_limit(PLENTY, burst=PLENTY),
                "pyresilience": pr.resilient(**LIMIT),
            },
            "PerKey, with a breaker": {
                OURS: PerKey(work, lambda key: CircuitBreaker()),
                "nopanic": nopanic.keyed(lambda key: nopanic.circuit_breaker(), key=work),
            },
            "retry with all three": {
                OURS: retrying(POLICY, guards=three),
                "nopanic": nopanic.compose(
                    nopanic_retry(),
                    nopanic.circuit_breaker(),
                    nopanic.rate_limit(PLENTY, burst=PLENTY),
                    nopanic.bulkhead(10),
                ),
                "pyresilience": pr.resilient(retry=PYRESILIENCE, **BREAKER, **BULKHEAD, **LIMIT),
            },
            "Timeout": {
                OURS: Timeout(30, sync="abandon"),
                "nopanic": nopanic.timeout(30),
                "pyresilience": pr.resilient(timeout=pr.TimeoutConfig(30)),
            },
            "fallback": {
                OURS: fallback(work),
                "nopanic": nopanic.fallback(work),
                "pyresilience": pr.resilient(fallback=pr.FallbackConfig(work)),
            },
        }
        for case, decorators in cases.items():
            figures = race({name: loop(d(fn)) for name, d in decorators.items()}, loop(fn))
            yield Result(case + suffix, "ns", figures, aside=("circuitbreaker",))


def hedge():
    loops = {
        OURS: awaiting(Hedge(1)(async_work)),
        "nopanic": awaiting(nopanic.hedge(delay=1)(async_work)),
    }
    yield Result("Hedge", "ns", race(loops, awaiting(async_work)))
