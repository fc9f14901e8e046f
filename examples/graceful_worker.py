"""A worker whose threads and tasks stop promptly on SIGTERM, and still clean up."""

import asyncio
import collections
import signal
import subprocess
import sys
import time

from anyretry import Aborted, CancelToken, Policy, attempt_number, retrying, scope

JOBS = Policy(attempts=None, base_delay=600, max_delay=600, jitter="none")


def say(line):
    sys.stdout.write(f"{line}\n")
    sys.stdout.flush()


@retrying(JOBS)
def process(seconds):
    say("attempt started")
    time.sleep(seconds)
    say("attempt finished")
    raise ConnectionError


@retrying(JOBS)
async def process_async(seconds):
    say("attempt started")
    await asyncio.sleep(seconds)
    say("attempt finished")
    raise ConnectionError


@retrying(base_delay=0.01)
async def release_lease():
    if attempt_number() == 1:
        raise ConnectionError
    say("lease released")


# -- recipe
async def run(job):
    try:
        await job
    except Aborted:
        with scope(shield=True, max_time=5):  # Clean-up may still retry, for a while.
            await release_lease()


async def worker():
    shutdown = CancelToken()
    signal.signal(signal.SIGTERM, lambda *_: shutdown.cancel("SIGTERM"))
    with scope(cancel=shutdown):  # Tasks and `to_thread` both carry the scope with them.
        jobs = [asyncio.to_thread(process, seconds) for seconds in (0, 0, 0.5)]
        jobs += [process_async(seconds) for seconds in (0, 0, 0.5)]
        await asyncio.gather(*map(run, jobs))


# -- end


def main():
    command = [sys.executable, __file__, "worker"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as child:
        said = collections.Counter()
        while said["attempt started"] < 6 or said["attempt finished"] < 4:
            said[next(child.stdout).strip()] += 1
        print("Sending SIGTERM, with four jobs in a ten-minute backoff and two in an attempt")
        start = time.monotonic()
        child.terminate()
        said.update(line.strip() for line in child.stdout)
    print(f"It exited after {time.monotonic() - start:.2f} s: {dict(said)}")
    assert child.returncode == 0
    assert said == {"attempt started": 6, "attempt finished": 6, "lease released": 6}


if __name__ == "__main__":
    asyncio.run(worker()) if sys.argv[1:] else main()
