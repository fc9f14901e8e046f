"""Four processes that share one rate limit, one bulkhead and one circuit."""

import multiprocessing
import time
from concurrent.futures import ProcessPoolExecutor

import servers

from anyretry import Bulkhead, CircuitBreaker, CircuitOpen, Policy, RateLimit
from anyretry.redis import RedisStore


# -- recipe
def github_policy(store):
    """Each worker builds this once. The names are what make the guards the same."""
    breaker = CircuitBreaker(name="github", store=store)
    quota = RateLimit(100, per=1, name="github", store=store)
    places = Bulkhead(3, max_wait="30s", name="github", store=store)
    return Policy(guards=[breaker, quota, places])


def work(url):
    with RedisStore(url) as store:
        policy, calls = github_policy(store), []
        try:
            while True:
                calls.append(policy.call(time.time))
        except CircuitOpen:
            return calls, time.time()


# -- end


def main():
    spawn = multiprocessing.get_context("spawn")
    with servers.Redis() as server, ProcessPoolExecutor(4, spawn) as pool:
        list(pool.map(time.sleep, [0.5] * 4))  # Until the processes have started.
        results = pool.map(work, [server.url] * 4)
        time.sleep(4)
        with RedisStore(server.url) as store:
            CircuitBreaker(name="github", store=store).force_open()
            opened = time.time()
        calls, stops = zip(*results, strict=True)

    times = sorted(when for worker in calls for when in worker)
    rate = (len(times) - 1) / (times[-1] - times[0])
    print(f"{[len(worker) for worker in calls]} calls, at {rate:.0f} a second in all")
    print(f"Every worker had stopped {max(stops) - opened:.2f} s after the circuit was opened")
    assert rate <= 105


if __name__ == "__main__":
    main()
