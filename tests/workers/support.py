import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress

from anyretry import Aborted, CancelToken, RateLimit, Rejected, scope
from examples.servers import wait_until
from tests.support.processes import in_thread
from tests.support.ways import Script


def patient(url):
    """Keep a busy test machine from looking like an outage."""
    return f"{url}{'&' if '?' in url else '?'}socket_timeout=20"


def hourly(store, name="api", burst=1, **settings):
    """A limit that does not refill during a test, so that its calls can be counted exactly."""
    return RateLimit(1, per=3600, burst=burst, max_wait=0, name=name, store=store, **settings)


def admits(guard, *args):
    with suppress(Rejected):
        return guard(Script(True))(*args)
    return False


def admitted(guard):
    """Call until refused, and count."""
    count = 0
    while admits(guard):
        count += 1
        assert count < 100_000
    return count


def in_cancellable_thread(token, fn, *args):
    def call():
        with scope(cancel=token):
            return fn(*args)

    return in_thread(call)


def trip(breaker):
    with suppress(ConnectionError):
        breaker(Script(ConnectionError))()


def fill(bulkhead, stack):
    """Take places until refused, and hold them until the stack closes. Give their number."""

    @bulkhead
    def stream():
        yield

    count = 0
    with suppress(Rejected):
        while count < 1000:
            next(held := stream())
            stack.callback(held.close)
            count += 1
    return count


def free_places(bulkhead):
    with ExitStack() as stack:
        return fill(bulkhead, stack)


@contextmanager
def callers(*jobs):
    """Repeat each job in a thread of its own, until the block ends and cancels their waits."""
    token = CancelToken()

    def repeat(job):
        with suppress(Aborted), scope(cancel=token):
            while not token.cancelled:
                job()

    with ThreadPoolExecutor(len(jobs)) as pool:
        futures = [pool.submit(repeat, job) for job in jobs]
        try:
            yield
        finally:
            token.cancel()
    for future in futures:
        future.result()


class Gauge:
    """Work that takes a moment, and notes the most calls that it ever had at once."""

    def __init__(self, seconds):
        self.seconds, self.now, self.most, self.done = seconds, 0, 0, []
        self._lock = threading.Lock()

    def __call__(self, who=None):
        with self._lock:
            self.now += 1
            self.most = max(self.most, self.now)
        time.sleep(self.seconds)
        with self._lock:
            self.now -= 1
            self.done.append(who)


def commands(client):
    """Count what the server has run, inside scripts too, leaving out this question."""
    stats = client.info("commandstats")
    return sum(row["calls"] for name, row in stats.items() if name != "cmdstat_info")


def load_on(client, seconds):
    """Give the server's commands a second. A busy machine can only lower it."""
    start, before = time.monotonic(), commands(client)
    time.sleep(seconds)
    return (commands(client) - before) / (time.monotonic() - start)


def wait_for_company(*stores):
    wait_until(lambda: all(store._thread.workers == len(stores) for store in stores))


def wait_for_outage(*stores):
    wait_until(lambda: not any(store._thread.online for store in stores))


def wait_for_recovery(*stores):
    wait_until(lambda: all(store._thread.online for store in stores), 60)
