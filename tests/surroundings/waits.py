"""Every kind of sync wait, for a process to try in odd surroundings. One that hangs fails."""

import threading
import time

from anyretry import Aborted, AttemptTimeout, CancelToken, Policy, Timeout, scope, time_left

HOUR = Policy(base_delay=3600, max_delay=3600, jitter="none")
BRIEF = Policy(attempts=None, base_delay=0.01, multiplier=1, jitter="none")


def fail():
    raise ConnectionError


def raises(kind, fn, *args):
    try:
        fn(*args)
    except kind as error:
        return error
    raise AssertionError(f"{kind.__name__} was not raised")


def a_backoff_with_a_token_ends():
    raises(ConnectionError, BRIEF.replace(attempts=3, cancel=CancelToken()).call, fail)


def a_cancel_wakes_a_backoff():
    token = CancelToken()
    threading.Timer(0.02, token.cancel).start()
    raises(Aborted, HOUR.replace(cancel=token).call, fail)


def timers_fire():
    late = CancelToken()
    late.cancel_after(3600)
    for _ in range(3):
        token = CancelToken()
        token.cancel_after(0.02, "time")
        assert raises(Aborted, HOUR.replace(cancel=token).call, fail).reason == "time"
    assert not late.cancelled


def attempts_are_abandoned():
    quick = Timeout(3600, sync="abandon")(lambda: time.sleep(0.001) or time_left())
    for _ in range(3):
        assert 3000 < quick() <= 3600
    over = threading.Event()
    raises(AttemptTimeout, Timeout(0.02, sync="abandon")(over.wait))
    over.set()


def deadlines_pass():
    raises(ConnectionError, BRIEF.replace(max_time=0.05).call, fail)
    with scope(max_time=0.05):
        raises(ConnectionError, BRIEF.call, fail)
    with scope(max_time=3600):
        time.sleep(0.02)
        assert 3000 < time_left() < 3600


def try_all():
    a_backoff_with_a_token_ends()
    a_cancel_wakes_a_backoff()
    timers_fire()
    attempts_are_abandoned()
    deadlines_pass()
    print("done", flush=True)
