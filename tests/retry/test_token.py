import asyncio
import copy
import pickle
import threading
import traceback
import weakref

import anyio
import pytest

from anyretry import Aborted, CancelToken, CircuitBreaker, Policy, fallback, retrying, scope
from anyretry._waiting.timers import TIMERS
from examples.servers import wait_until
from tests.support.processes import in_thread, script
from tests.support.ways import Runtime, Script, story

HOUR = Policy(base_delay=3600, max_delay=3600, jitter="none")


def test_a_cancel_from_another_thread_wakes_the_sleeper(way, events):
    token, work = CancelToken(), Script(ConnectionError)
    call = in_thread(way.call, HOUR.replace(cancel=token), work)
    wait_until(lambda: token._latch.sleepers)
    token.cancel("closing")
    assert call.exception(10).reason == "closing"
    assert (work.calls, story(events)) == (1, ["retry", "cancelled"])


def test_one_cancel_wakes_threads_asyncio_and_trio():
    parent, work = CancelToken(), Script(ConnectionError)
    decorate = retrying(HOUR, cancel=CancelToken(CancelToken(), CancelToken(parent)))
    calls = [in_thread(Runtime(n).call, decorate, work) for n in ("sync", "asyncio", "trio") * 2]
    wait_until(lambda: work.calls == 6)
    parent.cancel()
    assert [type(call.exception(10)) for call in calls] == [Aborted] * 6


def test_a_crowd_is_woken_from_its_own_loop_with_no_thread(loop):
    token, work, woken = CancelToken(), Script(ConnectionError), []
    fetch = retrying(HOUR, cancel=token)(loop.function(work))

    async def sleeper():
        with pytest.raises(Aborted):
            await fetch()
        woken.append(threading.active_count())

    async def main():
        async with anyio.create_task_group() as group:
            for _ in range(2000):
                group.start_soon(sleeper)
            await anyio.wait_all_tasks_blocked()
            token.cancel()

    threads = threading.active_count()
    loop.run(main)
    assert len(woken) == 2000
    assert max(woken) <= threads


def test_no_wake_up_is_lost_in_a_race(runtime):
    for _ in range(150):
        token = CancelToken()
        policy = HOUR.replace(cancel=token, on_event=lambda e, token=token: in_thread(token.cancel))
        with pytest.raises(Aborted):
            runtime.call(retrying(policy), Script(ConnectionError))


def test_a_closed_loop_does_not_stop_the_cancel():
    token, loop = CancelToken(), asyncio.new_event_loop()
    sleeper = HOUR.replace(cancel=token).acall(Runtime("asyncio").function(Script(TimeoutError)))

    async def start():
        sleeper.send(None)

    loop.run_until_complete(start())
    loop.close()
    call = in_thread(HOUR.replace(cancel=token).call, Script(ConnectionError))
    wait_until(lambda: len(token._latch.sleepers) == 2)
    token.cancel()
    assert isinstance(call.exception(10), Aborted)
    sleeper.close()


def test_the_first_cancel_wins_and_reaches_only_downwards():
    parent = CancelToken()
    child, sibling = CancelToken(parent), CancelToken(parent)
    child.cancel("child")
    assert not parent.cancelled
    parent.cancel("first")
    parent.cancel("second")
    assert [t.reason for t in (child, sibling, CancelToken(parent))] == ["child", "first", "first"]


def test_a_very_long_line_of_tokens():
    root = last = CancelToken()
    for _ in range(10_000):
        last = CancelToken(last)
    root.cancel()
    assert last.cancelled


def test_an_exception_as_the_reason_is_a_cancellation_everywhere(runtime, events):
    token, reason = CancelToken(), ConnectionError("closing")
    token.cancel(reason)
    breaker = CircuitBreaker(min_calls=1)
    inner = retrying(cancel=token)(runtime.function(Script("ok")))
    outer = fallback(Script("hidden"))(retrying(guards=[breaker])(inner))
    depths = set()
    for _ in range(3):
        with pytest.raises(ConnectionError) as caught:
            runtime.run(outer)
        depths.add(len(traceback.extract_tb(reason.__traceback__)))
    assert caught.value is reason
    assert (len(depths), breaker.state, events) == (1, "closed", [])


def test_cancel_after(runtime):
    late, soon = CancelToken(), CancelToken()
    late.cancel_after(3600)
    soon.cancel_after(0.02, "too slow")
    with pytest.raises(Aborted, match="too slow"):
        runtime.call(retrying(HOUR, cancel=soon), Script(ConnectionError))
    assert not late.cancelled
    assert [t.name for t in threading.enumerate()].count("anyretry-timers") == 1


@pytest.mark.usefixtures("no_collector")
def test_a_token_forgets_finished_sleepers_and_dead_children(runtime):
    token = CancelToken()
    with scope(cancel=token):
        runtime.call(retrying(base_delay=0.001, cancel=token), Script(ConnectionError, "ok"))
    child = CancelToken(token)
    child.cancel_after(3600)
    child = weakref.ref(child)
    assert (child(), token._latch.sleepers, token._latch.children) == (None, {}, {})


def test_copies():
    token = CancelToken()
    unlinked = pickle.loads(pickle.dumps(token))
    token.cancel("why")
    assert not unlinked.cancelled
    assert pickle.loads(pickle.dumps(token)).reason == "why"
    assert pickle.loads(pickle.dumps(Aborted("why"))).reason == "why"
    assert copy.deepcopy(token) is token


def test_a_real_sigterm(runtime):
    printed = script(
        """
        import os, signal, sys, threading, anyio
        from anyretry import *

        token = CancelToken()
        signal.signal(signal.SIGTERM, lambda *args: token.cancel("SIGTERM"))
        policy = Policy(base_delay=3600, max_delay=3600, jitter="none", cancel=token)

        def fail():
            threading.Timer(0.05, os.kill, [os.getpid(), signal.SIGTERM]).start()
            raise ConnectionError
        async def async_fail():
            fail()
        try:
            if sys.argv[1] == "sync":
                policy.call(fail)
            anyio.run(policy.acall, async_fail, backend=sys.argv[1])
        except Aborted as error:
            print(error.reason)
        """,
        runtime.name,
    )
    assert printed == "SIGTERM\n"


def test_signals_at_any_moment_and_on_any_thread():
    printed = script("""
        import random, signal, threading
        from anyretry import *

        for kind in signal.SIGALRM, signal.SIGUSR1:
            signal.signal(kind, lambda *args: token.cancel())
        policy = Policy(base_delay=999, max_delay=999, jitter="none")
        rng, woken = random.Random(1), 0
        def fail():
            raise ConnectionError
        def signal_this_thread():
            signal.pthread_kill(threading.get_ident(), signal.SIGUSR1)
        for round in range(500):
            token = CancelToken()
            if round:
                signal.setitimer(signal.ITIMER_REAL, rng.uniform(1e-6, 1e-4))
            else:
                threading.Timer(0.1, signal_this_thread).start()
            try:
                with scope(cancel=token):
                    policy.call(fail)
            except Aborted:
                woken += 1
        print(woken)
    """)
    assert printed == "500\n"


def test_a_shared_reason_carries_no_callers_error_to_the_next():
    token, reason = CancelToken(), RuntimeError("closing")

    def fail():
        token.cancel(reason)
        raise ConnectionError("hunter2")

    with pytest.raises(RuntimeError):
        Policy(cancel=token).call(fail)
    assert reason.__context__ is None


def wait_for(token):
    with pytest.raises(Aborted):
        HOUR.replace(cancel=token).call(Script(ConnectionError))


def test_a_timer_that_blocks_stops_no_later_one():
    entered, release = threading.Event(), threading.Event()

    class Blocking(CancelToken):
        def cancel(self, reason=None):
            entered.set()
            release.wait()

    first, second = Blocking(), CancelToken()
    first.cancel_after("1ms")
    second.cancel_after("2ms")
    try:
        wait_for(second)
        assert entered.wait(60)
    finally:
        release.set()


def test_a_timer_that_raises_is_logged_and_stops_no_later_one(caplog):
    class Broken:
        def fire(self, argument):
            raise KeyError(argument)

    broken, token = Broken(), CancelToken()
    TIMERS.add(0.001, broken.fire, "oops")
    token.cancel_after(0.002)
    wait_for(token)
    assert "KeyError: 'oops'" in caplog.text


def test_no_timer_is_lost_while_the_thread_comes_and_goes():
    printed = script("""
        import random, signal, sys
        from concurrent.futures import ThreadPoolExecutor
        from anyretry import CancelToken
        from anyretry._waiting.sleeping import FOREVER, sleep

        def rounds(seed):
            rng = random.Random(seed)
            for _ in range(200):
                token = CancelToken()
                token.cancel_after(rng.uniform(1e-6, 2e-4))
                sleep(FOREVER, [token._latch])
            return token.cancelled

        sys.setswitchinterval(1e-5)
        with ThreadPoolExecutor() as pool:
            print(rounds(0), *pool.map(rounds, [1, 2, 3]))

        signal.signal(signal.SIGALRM, lambda *args: token.cancel_after(1e-4))
        for turn in range(1, 200):
            token = CancelToken()
            signal.setitimer(signal.ITIMER_REAL, turn * 1e-6)
            CancelToken().cancel_after(1e-4)
            sleep(FOREVER, [token._latch])
        print(token.cancelled)
    """)
    assert printed.split() == ["True"] * 5


def test_the_timers_of_tokens_that_are_gone_do_not_pile_up():
    printed = script("""
        import time, weakref
        from anyretry import CancelToken

        class Reason:
            pass

        reasons = []
        for _ in range(2000):
            reasons.append(weakref.ref(reason := Reason()))
            CancelToken().cancel_after(3600, reason)
        for _ in range(3000):
            if (kept := sum(reason() is not None for reason in reasons)) < 500:
                break
            time.sleep(0.01)
        print(kept)
    """)
    assert int(printed) < 500


@pytest.mark.parametrize("reason", ["closing", ConnectionError("closing")], ids=repr)
def test_a_long_attempt_can_stop_between_steps_and_is_not_retried(way, reason):
    token, done = CancelToken(parent := CancelToken()), []

    def work():
        for step in range(5):
            token.raise_if_cancelled()
            done.append(step)
            if step == 1:
                parent.cancel(reason)

    with pytest.raises(Aborted if reason == "closing" else ConnectionError, match="closing"):
        way.call(Policy(base_delay=0, retry_on=Exception), work)
    assert done == [0, 1]


def test_a_timer_of_no_length_cancels_at_once():
    (token := CancelToken()).cancel_after(0, "now")
    assert token.reason == "now"


def test_a_parent_must_be_a_token():
    with pytest.raises(TypeError, match="parents must be CancelTokens"):
        CancelToken(threading.Event())
