"""Backend load through an outage, under real policies in virtual time. Give a path to draw it."""

import asyncio
import collections
import logging
import random
import sys
from contextlib import suppress

from anyretry import CircuitBreaker, Policy, Rejected, RetryBudget
from anyretry.testing import virtual_time

RATE, SECONDS, OUTAGE = 200, 100, range(20, 70)


def policies():
    jittered = Policy(base_delay=1, rng=random.Random(1).random)
    return {
        "fixed delays": Policy(base_delay=1, multiplier=1, jitter="none"),
        "backoff with jitter": jittered,
        "jitter and a budget": jittered.replace(budget=RetryBudget()),
        "jitter, a budget and a breaker": jittered.replace(
            budget=RetryBudget(), guards=[CircuitBreaker(window=10)]
        ),
    }


async def simulate(policy, clock):
    """Give the backend's load in each second, as a multiple of the normal."""
    hits, start = collections.Counter(), clock.now()

    async def backend():
        hits[second := int(clock.now() - start)] += 1
        if second in OUTAGE:
            raise ConnectionError

    async def request():
        with suppress(ConnectionError, Rejected):
            await policy.acall(backend)

    async with asyncio.TaskGroup() as requests:
        for _ in range(SECONDS * RATE):
            requests.create_task(request())
            await clock.asleep(1 / RATE)
    return [hits[second] / RATE for second in range(SECONDS)]


def draw(loads, path):
    import matplotlib.pyplot as plt

    figure, plot = plt.subplots(figsize=(9, 4), layout="constrained")
    plot.axvspan(OUTAGE.start, OUTAGE.stop, color="#f0f0f0", label="outage")
    for (name, load), style in zip(loads.items(), ("--", "-", "-", "-"), strict=True):
        plot.stairs(load, baseline=None, label=name, linewidth=2, linestyle=style)
    plot.set(xlabel="Seconds", ylabel="Backend load (1 is normal)", xlim=(0, SECONDS))
    plot.spines[["top", "right"]].set_visible(False)
    figure.legend(loc="outside upper center", ncols=5, frameon=False)
    figure.savefig(path, dpi=110, metadata={"Software": None})


def main():
    logging.disable(logging.WARNING)
    with virtual_time() as clock:
        loads = {name: asyncio.run(simulate(policy, clock)) for name, policy in policies().items()}
    sustained = {name: sum(load[30:70]) / 40 for name, load in loads.items()}
    for name, load in sustained.items():
        print(f"{name}: {load:.2f} times the normal load")
    assert min(sustained["fixed delays"], sustained["backoff with jitter"]) > 2.95
    assert sustained["jitter, a budget and a breaker"] < sustained["jitter and a budget"] <= 1.3
    if sys.argv[1:]:
        draw(loads, sys.argv[1])


if __name__ == "__main__":
    main()
