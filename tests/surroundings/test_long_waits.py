"""Windows refuses any wait over `threading.TIMEOUT_MAX`, which is 49 days there."""

import textwrap

from tests.support.processes import ROOT, script

LOW_LIMIT = """
    import _thread, threading, time

    threading.TIMEOUT_MAX = 0.005
    real_sleep = time.sleep

    def check(seconds):
        if seconds > threading.TIMEOUT_MAX:
            raise OverflowError("timeout value is too large")

    class Lock:
        def __init__(self):
            self.lock = _thread.allocate_lock()
        def acquire(self, blocking=True, timeout=-1):
            check(timeout)
            return self.lock.acquire(blocking, timeout)
        def __getattr__(self, name):
            return getattr(self.lock, name)
        def __enter__(self):
            self.acquire()
        def __exit__(self, *exc_info):
            self.release()

    threading.Lock = Lock
    time.sleep = lambda seconds: check(seconds) or real_sleep(seconds)

    from concurrent.futures import ThreadPoolExecutor
    from tests.surroundings.waits import *
    raises(OverflowError, time.sleep, 1)
    raises(OverflowError, threading.Lock().acquire, True, 1)
"""


def with_a_low_limit(source):
    return script(textwrap.dedent(LOW_LIMIT) + textwrap.dedent(source), cwd=ROOT).split()


def test_long_sleeps_last_their_full_length():
    printed = with_a_low_limit("""
        def slept(token):
            start = time.monotonic()
            policy = BRIEF.replace(attempts=2, base_delay=0.06, cancel=token)
            raises(ConnectionError, policy.call, fail)
            return time.monotonic() - start

        with ThreadPoolExecutor() as pool:
            for token in None, CancelToken():
                print(slept(token), pool.submit(slept, token).result())
    """)
    assert len(printed) == 4
    assert min(map(float, printed)) >= 0.06


def test_waits_without_end_stop_no_timer_and_no_spare_thread():
    printed = with_a_low_limit("""
        tokens = [CancelToken(), CancelToken()]
        tokens[0].cancel_after(float("inf"))
        tokens[1].cancel_after(1e200)
        real_sleep(0.02)
        timers_fire()
        with ThreadPoolExecutor() as pool:
            pool.submit(timers_fire).result()
        for _ in range(2):
            Timeout(1e200, sync="abandon")(real_sleep)(0.02)
            real_sleep(0.02)
        print(*[token.cancelled for token in tokens])
    """)
    assert printed == ["False", "False"]
