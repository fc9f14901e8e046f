"""Calls that put limits on the thread, for a process to interrupt."""

import contextlib
import gc
import itertools
import logging
import random
import signal
import sys

from anyretry import CancelToken, Policy, Timeout, attempt_number, retrying, scope, time_left
from anyretry._scopes.scope import allowances, cancel_latches, current_level, priority

TOKEN = CancelToken()
POLICY = Policy(base_delay=0, max_time=100, cancel=TOKEN)


def flaky():
    if attempt_number() < 2:
        raise ConnectionError


def scoped():
    with scope(cancel=TOKEN, max_time=100, priority=3):
        pass


def shielded():
    with scope(shield=True):
        pass


def block():
    for attempt in POLICY:
        with attempt:
            flaky()


@retrying(POLICY)
def rows():
    yield flaky()


CALLS = {
    "scope": scoped,
    "shield": shielded,
    "function": retrying(POLICY)(flaky),
    "block": block,
    "stream": lambda: list(rows()),
    "timeout": Timeout(100, sync="cooperative")(time_left),
}


@contextlib.contextmanager
def outer_limits():
    """Give a check that the limits on the thread are exactly those of an enclosing scope."""
    live = CancelToken()

    def hold():
        return (
            5000 < (time_left() or 0) <= 10_000
            and (attempt_number(), priority()) == (1, 0)
            and (len(cancel_latches()), len(allowances())) == (1, 1)
            and any(state is live._latch.state for state in current_level().cancels)
        )

    with scope(cancel=live, max_time=10_000, total_retries=10**9):
        yield hold
    assert time_left() is None


def survives(kind, interrupted_call, hold):
    """Make the call, and tell whether it was interrupted."""
    try:
        interrupted_call()
        was_interrupted = False
    except (kind, ConnectionError):  # An error while judging a failure makes that permanent.
        was_interrupted = True
    if not hold():
        gc.collect()  # The exception may be part of a cycle.
    assert hold()
    return was_interrupted


def at_every_step(name, kind):
    """Raise at each bytecode in turn, which is more places than a signal can land in."""
    steps_left = 0

    def trace(frame, event, argument):
        nonlocal steps_left
        frame.f_trace_opcodes = True
        steps_left -= 1
        if steps_left == 0:
            raise kind
        return trace

    # A generator, since it takes with it the error being handled, which Python itself leaves
    # behind if it is interrupted on its way out of an `except`.
    def call():
        sys._getframe().f_trace_opcodes = True  # Python 3.12 wants one set beforehand.
        sys.settrace(trace)
        try:
            CALLS[name]()
        finally:
            sys.settrace(None)
        yield

    CALLS[name]()
    with outer_limits() as hold:
        for step in itertools.count(1):
            steps_left = step
            survives(kind, lambda: list(call()), hold)
            if steps_left > 0:
                return step


def by_signals(name, kind, times):
    rng, fired = random.Random(0), []

    def handler(*args):
        fired.append(1)
        raise kind

    def call():
        fired.clear()
        signal.setitimer(signal.ITIMER_REAL, rng.uniform(1e-5, 3e-4))
        while not fired:  # A `__del__` may swallow the exception.
            CALLS[name]()

    CALLS[name]()
    signal.signal(signal.SIGALRM, handler)
    with outer_limits() as hold:
        return sum(survives(kind, call, hold) for _ in range(times))


class SoftTimeLimit(Exception):
    pass


def main(how):
    sys.unraisablehook = lambda report: None
    logging.disable()
    gc.freeze()  # So that each collection is quick.
    for name in CALLS:
        if how == "steps":
            print(at_every_step(name, KeyboardInterrupt))
        else:
            print(min(by_signals(name, kind, 300) for kind in (KeyboardInterrupt, SoftTimeLimit)))


if __name__ == "__main__":
    main(sys.argv[1])
