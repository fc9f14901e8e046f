"""What the self-tuning guards achieve against models of backends, in simulated time."""

import asyncio
import logging
import random
from statistics import fmean
from typing import NamedTuple

import anyretry
from tests.benchmarks.outcomes_peers import CONTENDERS
from tests.support.backends import Quota, Workers, keep_busy
from tests.support.simulation import simulate

CALLERS = 64
QUOTAS = [
    *(
        {"kind": kind, "calls": 50, "hints": hints}
        for kind in ("bucket", "fixed", "sliding")
        for hints in (False, True)
    ),
    {"kind": "bucket", "calls": 5},
    {"kind": "sliding", "calls": 300, "seconds": 60},
    {"kind": "bucket", "calls": 600, "per": 60},
    {"kind": "fixed", "calls": 600, "per": 60, "hints": True},
    {"kind": "sliding", "calls": 600, "per": 60},
    {"kind": "bucket", "calls": 50, "halves": True},
    {"kind": "sliding", "calls": 50, "halves": True},
    {"kind": "fixed", "calls": 50, "strays": 0.005},
    {"kind": "bucket", "calls": 100, "strays": 0.03},
    {"kind": "bucket", "calls": 50, "clients": 4},
    {"kind": "fixed", "calls": 100, "hints": True, "clients": 8},
    {"kind": "sliding", "calls": 600, "per": 60, "clients": 4},
]
CAPACITIES = {
    "4 workers, even calls": {"count": 4, "work": "even"},
    "4 workers, exponential": {"count": 4},
    "50 workers, even calls": {"count": 50, "work": "even"},
    "50 workers, exponential": {"count": 50},
    "50 workers, long-tailed": {"count": 50, "work": "long-tailed"},
    "50 workers, two speeds": {"count": 50, "work": "two speeds"},
    "200 workers, exponential": {"count": 200},
    "50 workers, 503 above 60 calls": {"count": 50, "room": 60},
    "50 workers, 5% fail anyway": {"count": 50, "faults": 0.05},
    "50 workers, halves and doubles": {"count": 50, "halves": True},
    "50 workers, calls become twice as slow": {"count": 50, "slows": True},
    "50 workers, 4 clients": {"count": 50, "clients": 4},
}


class Outcome(NamedTuple):
    unused: float
    refused: float
    lost: float
    fairness: float


async def halve_and_double(backend, size, seconds):
    for share in 0.5, 1:
        await asyncio.sleep(seconds / 3)
        backend.change_to(int(size * share))


async def find_quota(contender, *, seconds=None, halves=False, clients=1, **settings):
    backend = Quota(**settings)
    seconds = seconds or (180 if backend.per == 1 else 600)

    async def client(number):
        async def request():
            await backend(number)

        joins = number / clients * seconds / 4
        await asyncio.sleep(joins)
        call = contender(request, backend.calls / backend.per)
        return await keep_busy(call, CALLERS // clients, seconds - joins)

    changes = [halve_and_double(backend, backend.calls, seconds)] if halves else []
    lost = (await asyncio.gather(*map(client, range(clients)), *changes))[:clients]
    return Outcome(1 - backend.used(), backend.refused(), fmean(lost), backend.fairness(clients))


async def find_capacity(count, *, halves=False, slows=False, clients=1, **settings):
    backend = Workers(count, **settings)
    seconds = 300 if count < 10 else 60 if count < 100 else 25

    async def request():
        await backend()

    async def settle():
        await asyncio.sleep(seconds / 10)
        backend.start_counting()
        if slows:
            await asyncio.sleep(seconds / 4)
            backend.mean *= 2

    calls = [anyretry.AdaptiveBulkhead()(request) for _ in range(clients)]
    changes = [halve_and_double(backend, count, seconds)] if halves else []
    load = [keep_busy(call, 10 * count // clients, seconds) for call in calls]
    await asyncio.gather(settle(), *changes, *load)
    return backend.used(), backend.slowdown(), backend.failed()


def run(scenario):
    random.seed(0)
    logging.disable(logging.WARNING)
    try:
        return simulate(scenario)
    finally:
        logging.disable(logging.NOTSET)


def row(*cells):
    return f"| {' | '.join(cells)} |"


def describe(kind, calls, per=1, hints=False, halves=False, strays=0, clients=1, seconds=None):
    parts = [
        "Token bucket" if kind == "bucket" else f"{kind.title()} window",
        f"{calls}/{'s' if per == 1 else 'min'}",
        hints and "hints",
        halves and "halves and doubles",
        strays and f"{strays:.1%} strays",
        clients > 1 and f"{clients} clients",
    ]
    return ", ".join(filter(None, parts))


def quotas():
    outcomes = {name: [] for name in CONTENDERS}
    yield row("Unused / refused / lost, in %", *CONTENDERS)
    yield "|---|" + "--:|" * len(CONTENDERS)
    for settings in QUOTAS:
        for name, contender in CONTENDERS.items():
            outcomes[name].append(run(find_quota(contender, **settings)))
        latest = (each[-1] for each in outcomes.values())
        cells = (
            f"{o.unused * 100:.0f} / {o.refused * 100:.1f} / {o.lost * 100:.1f}" for o in latest
        )
        yield row(describe(**settings), *cells)
    yield ""
    yield from summary(outcomes)


def summary(outcomes):
    means = {name: Outcome(*map(fmean, zip(*each, strict=True))) for name, each in outcomes.items()}
    yield row("Mean over the scenarios", *CONTENDERS)
    yield "|---|" + "--:|" * len(CONTENDERS)
    for title, field in [
        ("Quota left unused", "unused"),
        ("Calls refused, once settled", "refused"),
        ("Calls lost, with three attempts", "lost"),
    ]:
        yield row(title, *(f"{getattr(mean, field):.1%}" for mean in means.values()))
    shared = [index for index, settings in enumerate(QUOTAS) if "clients" in settings]
    fairness = (fmean(each[index].fairness for index in shared) for each in outcomes.values())
    yield row("Fairness between clients (1 is even)", *(f"{each:.2f}" for each in fairness))


def capacities():
    alone = []
    yield row("Backend", "Capacity used", "Latency", "Failed")
    yield "|---|--:|--:|--:|"
    for title, settings in CAPACITIES.items():
        used, slowdown, failed = figures = run(find_capacity(**settings))
        if "clients" not in settings:
            alone.append(figures)
        yield row(title, f"{used:.0%}", f"{slowdown:.2f}x", f"{failed:.1%}")
    used, slowdown, failed = map(fmean, zip(*alone, strict=True))
    yield row("**Mean, for one client**", f"{used:.0%}", f"{slowdown:.2f}x", f"{failed:.1%}")


def draw(path):
    """Draw a quota being found, halved and doubled."""
    import matplotlib.pyplot as plt

    seconds, calls, rates = 240, 50, []

    async def scenario():
        backend, guard = Quota("bucket", calls), anyretry.AdaptiveRate()

        async def request():
            await backend()

        async def watch():
            for tick in range(seconds * 4):
                rates.append((tick / 4, backend.calls, guard.rate))
                await asyncio.sleep(0.25)

        load = keep_busy(anyretry.retrying(guards=[guard], rng=random.random)(request), 16, seconds)
        await asyncio.gather(load, watch(), halve_and_double(backend, calls, seconds))
        return [time for time, accepted, _ in backend.log if not accepted]

    refusals = run(scenario())
    times, quota, rate = zip(*rates, strict=True)
    figure, (top, bottom) = plt.subplots(
        2, figsize=(9, 4.5), layout="constrained", sharex=True, height_ratios=[4, 1]
    )
    top.step(times, quota, "--", where="post", color="#222", linewidth=1, label="the hidden quota")
    top.plot(times, rate, color="#0b6bcb", linewidth=2, label="AdaptiveRate.rate")
    top.set(ylabel="Calls a second", xlim=(0, seconds), ylim=(0, 2 * calls))
    bottom.hist(refusals, range(seconds + 1), color="#c2410c", label="429s")
    bottom.set(xlabel="Seconds", ylabel="429s")
    for plot in top, bottom:
        plot.spines[["top", "right"]].set_visible(False)
    figure.legend(loc="outside upper center", ncols=3, frameon=False)
    figure.savefig(path, dpi=110, metadata={"Software": None})
