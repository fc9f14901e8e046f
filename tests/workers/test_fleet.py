"""Real worker processes. They stamp their lines with the monotonic clock, which they all share."""

import io
import itertools
import math
import os
import subprocess
import sys
import tarfile
import threading
import time
from contextlib import suppress

import pytest

from anyretry import Bulkhead, CircuitBreaker, RateLimit
from examples.servers import wait_until
from tests.support.processes import ROOT, need, script
from tests.workers import servers
from tests.workers.support import admits, free_places, hourly, patient, trip
from tests.workers.worker import BURST, LARGEST_COST, LEASE, PLACES, TOKENS

RUNTIMES = (["sync", "asyncio", "trio"] * 3)[:8]
RELEASE = "d64df89"  # 0.1


class Worker:
    def __init__(self, *arguments, source=None):
        env = os.environ | ({"PYTHONPATH": str(source)} if source else {})
        command = [sys.executable, "-m", "tests.workers.worker", *map(str, arguments)]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "bufsize": 0}
        self.process = subprocess.Popen(command, cwd=ROOT, env=env, **pipes)
        self.lines, self.killed_at = [], math.inf
        self._reader = threading.Thread(target=self._read)
        self._reader.start()

    def _read(self):
        with io.BufferedReader(self.process.stdout) as output:
            for line in output:
                self.lines.append(line.decode().split())

    def said(self, word):
        return [line[1:] for line in self.lines[:] if line[0] == word]

    def tell(self, line=""):
        with suppress(BrokenPipeError):  # It has ended already.
            self.process.stdin.write(f"{line}\n".encode())

    def ask(self, order):
        before = len(self.lines)
        self.tell(order)
        wait_until(lambda: len(self.lines) > before)
        return self.lines[-1][0]

    def kill(self):
        self.killed_at = min(self.killed_at, time.monotonic())
        self.process.kill()
        self.finish()

    def finish(self):
        self.process.stdin.close()
        code = self.process.wait(60)
        self._reader.join()
        return code


@pytest.fixture
def spawn(stack):
    def spawn(*arguments, **options):
        stack.callback((worker := Worker(*arguments, **options)).kill)
        return worker

    return spawn


@pytest.fixture(scope="module")
def old_source(tmp_path_factory):
    need("git")
    archive = subprocess.check_output(["git", "archive", RELEASE, "src"], cwd=ROOT)
    with tarfile.open(fileobj=io.BytesIO(archive)) as files:
        files.extractall(folder := tmp_path_factory.mktemp("release"), filter="data")
    return folder / "src"


def wait_until_ready(*workers):
    wait_until(lambda: all(worker.lines or worker.process.poll() for worker in workers), 100)
    assert all(worker.said("ready") for worker in workers)


def test_eight_processes_of_two_releases_hold_one_limit(spawn, redis_server, old_source):
    url = patient(redis_server.url)
    old = [spawn("paced", url, runtime, source=old_source) for runtime in RUNTIMES[:2]]
    workers = old + [spawn("paced", url, runtime) for runtime in RUNTIMES[2:]]
    wait_until_ready(*workers)
    begin = time.monotonic()
    for worker in workers:
        worker.tell()
    wait_until(lambda: all(len(worker.said("start")) >= 40 for worker in workers), 60)
    assert [worker.finish() for worker in workers] == [0] * 8

    assert all(worker.said("start")[0][1].startswith(str(old_source)) for worker in old)
    starts = sorted(float(at) - begin for worker in workers for at, _ in worker.said("start"))
    print(f"{len(starts) / starts[-1]:.0f} calls a second")
    # On a busy machine, 0.1 can take the server to be down, whatever its URL says.
    until = min((float(at) for worker in old for [at] in worker.said("down")), default=math.inf)
    assert all(n <= 200 * at + 5 for n, at in enumerate(starts, 1) if begin + at < until - 0.5)
    assert not any(worker.said("down") for worker in workers[2:])


def test_a_released_worker_shares_the_limit_and_the_circuit(
    spawn, worker, redis_server, old_source
):
    wait_until_ready(old := spawn("obedient", patient(redis_server.url), source=old_source))
    assert old.ask("file").startswith(str(old_source))
    limit = hourly(store := worker(), burst=10)
    turns = [lambda: old.ask("admits") == "True", lambda: admits(limit)] * 6
    assert [turn() for turn in turns] == [True] * 10 + [False] * 2
    limit.reset()
    wait_until(lambda: old.ask("admits") == "True")
    limit.pause(600)
    assert not admits(limit)
    wait_until(lambda: servers.tell(redis_server, "EXISTS", "anyretry:v1:pause:{api}"))
    assert old.ask("admits") == "False"

    breaker = CircuitBreaker(min_calls=1, open_for=600, name="db", store=store)
    old.ask("fail")
    wait_until(lambda: breaker.state == "open")
    old.ask("reset")
    wait_until(lambda: breaker.state == "closed")
    trip(breaker)
    wait_until(lambda: old.ask("state") == "open")


def test_a_killed_worker_holds_up_nobody_for_long(spawn, worker, redis_server):
    wait_until_ready(hoarder := spawn("hoarder", patient(redis_server.url)))
    bulkhead = Bulkhead(3, name="db", store=(store := worker()))
    assert not admits(bulkhead)
    hoarder.kill()
    killed_at = time.monotonic()
    assert admits(RateLimit(10, max_wait=1, name="api", store=store))
    time.sleep(max(killed_at + LEASE + 0.2 - time.monotonic(), 0))
    assert free_places(bulkhead) == 3


def wait_for_progress(workers):
    """Wait until every worker has ended more calls of every kind."""
    marks = [len(worker.lines) for worker in workers]

    def has_progressed(worker, mark):
        return len({line[2] for line in worker.lines[mark:] if line[0] == "end"}) == 3

    wait_until(lambda: time.sleep(0.05) or all(map(has_progressed, workers, marks)), 60)


def wait_for_status(workers, word):
    def status(worker):
        return next((line[0] for line in worker.lines[::-1] if line[0] in ("down", "back")), "back")

    wait_until(lambda: time.sleep(0.05) or {status(worker) for worker in workers} == {word}, 60)
    wait_for_progress(workers)


def outages_of(workers):
    """List the spans in which some worker went without the server, or it could not know of all."""
    spans = []
    for worker in workers:
        ends = [float(at) for [at] in worker.said("back")] + [math.inf]
        spans += [(float(at) - 0.5, end + 1.5) for [at], end in zip(worker.said("down"), ends)]  # noqa: B905
    return spans


def check_places(workers, outages):
    steps = []
    for worker in workers:
        own = [(float(at), 1) for at, kind, _ in worker.said("start") if "place" in kind]
        own += [(float(at), -1) for at, kind in worker.said("end") if "place" in kind]
        unfinished = sum(step for _, step in own)
        assert unfinished == 0 or worker.killed_at < math.inf
        steps += [(min(at, worker.killed_at), step) for at, step in own]
        steps.append((worker.killed_at, -unfinished))
    most = {False: 0, True: 0}
    steps.sort()
    for (at, _), in_flight in zip(steps, itertools.accumulate(s for _, s in steps), strict=True):
        is_down = any(start < at < end for start, end in outages)
        most[is_down] = max(most[is_down], in_flight)
    print(f"At most {most[False]} calls in flight, and {most[True]} in an outage")
    assert PLACES / 2 <= most[False] <= PLACES
    assert most[True] <= PLACES + len(workers) - 1  # One for each worker that held none.


def check_tokens(workers, begin, outages):
    calls = [line for worker in workers for line in worker.said("start") if "tokens" in line[1]]
    calls = sorted((float(at), int(cost)) for at, _, cost in calls)
    totals = list(itertools.accumulate(cost for _, cost in calls))
    # A busy machine can make a stamp late, but never early.
    healthy_until = min(start for start, _ in outages)
    for (at, _), total in zip(calls, totals, strict=True):
        assert at > healthy_until or total <= TOKENS * (at - begin) + BURST + LARGEST_COST
    # So from any later moment, allow for the second of slots that workers may have in hand.
    excess = lowest = 0
    for (at, _), total in zip(calls, totals, strict=True):
        ahead = total - 1.25 * TOKENS * (at - begin)
        excess, lowest = max(excess, ahead - lowest), min(lowest, ahead)
    print(f"{totals[-1] / (calls[-1][0] - begin):.0f} tokens a second; at most {excess:.0f} ahead")
    assert excess <= BURST + len(workers) * LARGEST_COST + TOKENS


@pytest.mark.timeout(400)
def test_eight_processes_hold_their_bounds_through_every_fault(spawn, tmp_path):
    with servers.SentinelGroup(tmp_path) as group:
        everyone = [spawn("busy", group.url, runtime) for runtime in RUNTIMES]
        wait_until_ready(*everyone)
        begin, live = time.monotonic(), everyone[:]
        for worker in live:
            worker.tell()
        wait_for_progress(live)
        live.pop().kill()
        wait_for_progress(live)

        for _ in range(4):  # Slow, but not down.
            servers.pause(group.primary)
            time.sleep(0.3)
            servers.resume(group.primary)
            time.sleep(0.02)
        wait_for_progress(live)

        servers.pause(group.primary)
        wait_for_status(live, "down")
        servers.resume(group.primary)
        wait_for_status(live, "back")

        group.primary.kill()
        wait_for_status(live, "down")
        live.pop(0).kill()
        group.primary.start()
        wait_for_status(live, "back")

        wait_until(lambda: servers.is_replicating(group.replica))
        group.primary.kill()
        wait_for_status(live, "down")
        group.promote()
        wait_for_status(live, "back")
        time.sleep(2)
        wait_for_progress(live)
        assert [worker.finish() for worker in live] == [0] * 6

    outages = outages_of(everyone)
    check_places(everyone, outages)
    check_tokens(everyone, begin, outages)


def test_the_fleet_sends_only_its_probes_even_if_a_prober_dies(spawn, worker, redis_server):
    open_for = 2
    workers = [spawn("prober", patient(redis_server.url), open_for) for _ in range(5)]
    wait_until_ready(*workers)
    half_open_at = time.monotonic() + open_for
    trip(CircuitBreaker(min_calls=1, open_for=open_for, name="db", store=worker()))

    def entrants():
        found = [worker for worker in workers if worker.said("in")]
        return sorted(found, key=lambda worker: float(worker.said("in")[0][0]))

    wait_until(lambda: len(entrants()) >= 2)
    killed, passed, *_ = entrants()
    killed.kill()
    passed.tell()
    wait_until(lambda: sum(len(worker.said("in")) for worker in workers) >= 3)
    third = sorted(float(at) for worker in workers for [at] in worker.said("in"))[2]
    assert third > half_open_at + open_for - 0.5  # Not until the dead one's place had lapsed.
    workers.remove(killed)
    for other in workers:
        other.tell()
    wait_until(lambda: all(other.said("closed") for other in workers))


@pytest.mark.parametrize("hook", ["run", "skipped"])
def test_a_forked_child_is_a_worker_of_its_own(hook, redis_server):
    """uWSGI forks without Python's hooks, unless it is told to run them."""
    printed = script(
        """
        import os, signal, sys
        from anyretry import *
        from anyretry.redis import RedisStore, _thread

        store = RedisStore(sys.argv[1])
        breaker = CircuitBreaker(name="db", store=store)
        limited = RateLimit(1, per=3600, burst=2, max_wait=0, name="api", store=store)(id)
        bulkhead = Bulkhead(1, name="db", store=store)
        limited(1)
        if sys.argv[2] == "skipped":
            _thread._threads.clear()
        if os.fork():
            os.wait()
            try:
                limited(1)
            except RateLimited:
                print("shared")
            sys.exit()
        signal.alarm(60)
        bulkhead(limited)(1)
        os._exit(0)
        """,
        patient(redis_server.url),
        hook,
    )
    assert printed == "shared\n"


def test_news_is_sent_at_exit_and_reaches_a_forked_child(redis_server):
    printed = script(
        """
        import os, signal, sys, time
        from anyretry import CircuitBreaker
        from anyretry.redis import RedisStore

        breaker = CircuitBreaker(name="db", store=RedisStore(sys.argv[1]))
        breaker(id)(1)
        if os.fork():
            breaker.force_open()
            sys.exit()
        signal.alarm(60)
        while breaker.state == "closed":
            time.sleep(0.01)
        print("heard")
        """,
        patient(redis_server.url),
    )
    assert printed == "heard\n"


@pytest.mark.parametrize("built", ["after the patch", "before the patch", "before a fork"])
def test_gevent_may_patch_after_the_import(built, redis_server):
    printed = script(
        """
        import os, signal, sys, warnings
        from anyretry import *
        from anyretry.redis import RedisStore

        def build():
            store = RedisStore(sys.argv[1])
            limit = RateLimit(200, name="api", store=store)
            bulkhead = Bulkhead(2, max_wait=None, name="db", store=store)
            return Policy(guards=[limit, bulkhead, CircuitBreaker(name="db", store=store)])

        if sys.argv[2] != "after the patch":
            policy = build()
            policy.call(int)
        if sys.argv[2] == "before a fork" and os.fork():
            sys.exit(os.wait()[1] and 1)
        signal.alarm(60)
        import gevent.monkey
        warnings.simplefilter("ignore", gevent.monkey.MonkeyPatchWarning)
        gevent.monkey.patch_all()
        if sys.argv[2] == "after the patch":
            policy = build()
        calls = [gevent.spawn(policy.call, gevent.sleep, 0.01) for _ in range(30)]
        print(len(gevent.joinall(calls, raise_error=True)), policy.guards[0].store._thread.online)
        """,
        patient(redis_server.url),
        built,
    )
    assert printed == "30 True\n"
