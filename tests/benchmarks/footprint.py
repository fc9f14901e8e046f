"""Memory in backoff, and the time to import."""

import asyncio
import compileall
import gc
import subprocess
import sys
import tracemalloc

import nopanic
import pyresilience
import stamina
import tenacity

import anyretry
from anyretry import CancelToken, retrying
from tests.benchmarks.timing import OURS, Result

SLEEPERS = 10_000


async def bytes_per_task(fn, *args):
    gc.collect()
    tracemalloc.start()
    tasks = [asyncio.create_task(fn(*args)) for _ in range(SLEEPERS)]
    for _ in range(3):
        await asyncio.sleep(0)
    gc.collect()
    used, _ = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert not any(task.done() for task in tasks)
    for task in tasks:
        task.cancel()
    await asyncio.wait(tasks)
    return used / SLEEPERS


def memory():
    async def fail(size):
        _payload = bytes(size)
        raise ConnectionError

    async def bare(size):
        await asyncio.sleep(600)

    slow = {"base_delay": 600, "max_delay": 600, "jitter": "none"}
    decorators = {
        OURS: retrying(**slow),
        "anyretry with a token": retrying(**slow, cancel=CancelToken()),
        "pyresilience": pyresilience.resilient(
            retry=pyresilience.RetryConfig(delay=600, max_delay=600, jitter=False)
        ),
        "nopanic": nopanic.retry(backoff=600),
        "tenacity": tenacity.retry(wait=tenacity.wait_fixed(600)),
        "stamina": stamina.retry(on=ConnectionError, wait_initial=600, wait_max=600, timeout=None),
    }
    for case, size in {"": 0, ", with 10 kB of locals": 10_000}.items():
        floor = asyncio.run(bytes_per_task(bare, size))
        figures = {
            name: asyncio.run(bytes_per_task(decorate(fail), size)) - floor
            for name, decorate in decorators.items()
        }
        yield Result(f"Memory in backoff{case}", "B", figures, aside=("anyretry with a token",))


def importing():
    compileall.compile_dir(anyretry.__path__[0], quiet=1)  # As an installer does for the peers.
    script = "import time; t = time.perf_counter(); import {}; print(time.perf_counter() - t)"
    best = dict.fromkeys([OURS, "wrapt", "nopanic", "tenacity", "stamina"], 1e9)
    for _ in range(15):
        for name in best:
            seconds = float(subprocess.check_output([sys.executable, "-c", script.format(name)]))
            best[name] = min(best[name], seconds * 1000)
    yield Result("import", "ms", best, aside=("wrapt",))
