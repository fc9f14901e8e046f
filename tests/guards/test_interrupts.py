"""An exception from a signal handler, such as Ctrl-C, may land between any two steps."""

import gc
import itertools
import sys
from contextlib import suppress

import pytest

from anyretry import Bulkhead, CircuitBreaker, PerKey, Policy, RateLimit
from anyretry.testing import VirtualClock
from tests.support.processes import script
from tests.support.ways import Script, as_block, as_function, as_stream


def interrupt_at(step, fn):
    """Call `fn`, and interrupt it where a handler can run: as a function begins or has ended."""
    steps = itertools.count()

    def profile(frame, event, argument):
        # Python looks for signals on entering a function and after a call, but not before one.
        if event != "c_call" and frame.f_code.co_name != "__del__" and next(steps) == step:
            raise KeyboardInterrupt

    with suppress(KeyboardInterrupt, KeyError):
        sys.setprofile(profile)
        try:
            fn()
        finally:
            sys.setprofile(None)
    return next(steps) > step


@pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning")
@pytest.mark.parametrize("form", [as_function, as_stream, as_block])
@pytest.mark.parametrize("outcome", ["ok", KeyError])
@pytest.mark.parametrize("queued", [False, True])
def test_nothing_is_lost_wherever_it_lands(form, outcome, queued):
    for step in itertools.count():
        bulkhead, limit = Bulkhead(1), RateLimit(1, clock=VirtualClock())
        per_key = PerKey(lambda: 0, lambda key: Bulkhead(1))
        guards = [CircuitBreaker(), limit, bulkhead, *[per_key] * (form is not as_block)]
        policy = Policy(attempts=1, guards=guards)
        if queued:
            policy.call(Script("ok"))
        if not interrupt_at(step, form(policy, Script(outcome))):
            break
        if bulkhead.in_flight or limit.queued:
            gc.collect()
        assert (bulkhead.in_flight, per_key[0].in_flight, limit.queued) == (0, 0, 0), step
        assert policy.call(Script("ok")) == "ok"
    assert step > 30


def test_real_signals_in_a_tight_loop_lose_no_place():
    printed = script("""
        import random, signal
        from anyretry import Bulkhead, CircuitBreaker, retrying

        bulkhead, rng = Bulkhead(5), random.Random(1)
        work = retrying(guards=[bulkhead, CircuitBreaker()])(abs)
        signal.signal(signal.SIGALRM, signal.default_int_handler)
        for _ in range(2000):
            try:
                signal.setitimer(signal.ITIMER_REAL, rng.uniform(1e-5, 1e-4))
                while True:
                    work(1)
            except KeyboardInterrupt:
                pass
        print(bulkhead.in_flight)
    """)
    assert printed == "0\n"
