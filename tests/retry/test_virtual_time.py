import contextvars
import copy
import itertools
import pickle
import time
import weakref
from collections import Counter
from contextlib import ExitStack, suppress

import anyio
import pytest

from anyretry import Policy, RateLimit, RateLimited, Timeout, scope, time_left
from anyretry._waiting.clock import DEFAULT, on_time_change
from anyretry.testing import VirtualClock, virtual_time
from tests.support.processes import in_thread, python, script
from tests.support.ways import Script

POLICY = Policy(attempts=9, multiplier=1, max_delay=100)


def test_async_sleeps_overlap_and_end_in_order(loop, retry_clock):
    ended = []

    async def task(delay, failures):
        work = Script(*[ConnectionError] * failures, retry_clock.now)
        ended.append(await POLICY.replace(base_delay=delay).acall(loop.function(work)))

    async def main():
        async with anyio.create_task_group() as group:
            for plan in (10, 1), (1, 3), (4, 2):
                group.start_soon(task, *plan)

    loop.run(main)
    assert ended == [3, 8, 10]


def test_threads_sleeps_add_up(retry_clock):
    policy = POLICY.replace(base_delay=10)
    for call in [in_thread(policy.call, Script(ConnectionError, "ok")) for _ in range(3)]:
        call.result()
    assert retry_clock.now() == 30


@pytest.mark.parametrize(
    "order",
    ["scope virtual", "virtual scope", "scope clock", "scope virtual clock", "virtual scope clock"],
)
@pytest.mark.parametrize("same_clock", [False, True])
def test_a_scopes_deadline_follows_whichever_clock_sleeps(runtime, order, same_clock):
    work, policy = Script(ConnectionError), POLICY.replace(base_delay=1000, max_delay=1000)

    def arrange(stack):
        clock = VirtualClock()
        for step in order.split():
            if step == "scope":
                stack.enter_context(scope(max_time=2500))
            elif step == "virtual":
                entered = stack.enter_context(virtual_time())
                clock = entered if same_clock else clock
        stack.enter_context(suppress(ConnectionError))
        return policy.replace(clock=clock) if "clock" in order else policy

    def main():
        with ExitStack() as stack:
            arrange(stack).call(work)

    async def async_main():
        with ExitStack() as stack:
            await arrange(stack).acall(runtime.function(work))

    runtime.run(async_main if runtime.is_async else main)
    assert work.calls == 3


def test_sleeps_that_overlap_are_charged_to_a_deadline_once(loop):
    policy = POLICY.replace(base_delay=100, clock=VirtualClock())

    async def main():
        with scope(max_time=1000):
            async with anyio.create_task_group() as group:
                for _ in range(5):
                    group.start_soon(policy.acall, loop.function(Script(ConnectionError, "ok")))
            return time_left()

    assert 850 < loop.run(main) <= 900


def test_a_policys_deadline_counts_a_slow_attempt_once():
    clock = VirtualClock()
    work = Script(lambda: clock.advance(3) or time_left())
    assert Policy(max_time=10, clock=clock).call(work) == 7


def test_time_that_passes_inside_a_shield_is_charged_outside_it():
    with scope(max_time=1000):
        with scope(shield=True):
            VirtualClock().advance(400)
        assert 550 < time_left() <= 600


def test_a_timeout_stays_on_real_time(retry_clock):
    @Timeout(1000, sync="cooperative")
    def work():
        retry_clock.advance(5000)
        VirtualClock().advance(5000)
        return time_left()

    assert 950 < work() <= 1000


def test_a_deadline_from_before_is_back_on_real_time_afterwards():
    with scope(max_time=1000):
        with virtual_time() as clock:
            before = time_left()
            contextvars.Context().run(clock.advance, 400)
            assert time_left() == pytest.approx(before - 400)
        assert 950 < time_left() <= 1000


def test_a_deadline_that_outlives_virtual_time_runs_on_from_there():
    with ExitStack() as stack:
        with virtual_time() as clock:
            clock.advance(5000)
            stack.enter_context(scope(max_time=1000))
            clock.advance(400)
        time.sleep(0.02)
        assert 550 < time_left() < 600


class Keeper:
    def __init__(self):
        self.heard = []
        on_time_change(self)

    def _time_changed(self, virtual):
        self.heard.append((virtual, DEFAULT.now is not time.monotonic))


@pytest.mark.parametrize("order", list(itertools.permutations(range(3))))
def test_threads_may_leave_in_any_order(order):
    real, keeper = dict(vars(DEFAULT)), Keeper()
    blocks = [virtual_time() for _ in order]
    for block in blocks:
        in_thread(block.__enter__).result()
    with scope(max_time=1000):
        for turn, index in enumerate(order, 1):
            POLICY.replace(base_delay=100).call(Script(ConnectionError, "ok"))
            assert time_left() == 1000 - 100 * turn
            in_thread(blocks[index].__exit__, None, None, None).result()
    assert vars(DEFAULT) == real
    assert DEFAULT.now is time.monotonic
    assert keeper.heard == [(True, True), (False, False)]


def test_listening_for_changes_of_time_keeps_nothing_alive():
    keeper = weakref.ref(Keeper())
    assert keeper() is None


@pytest.mark.parametrize("fork", ["os.fork", "ctypes.PyDLL(None).fork"], ids=["hooks", "no hooks"])
def test_jitter_differs_between_forked_workers_whatever_the_seed(fork):
    printed = script(f"""
        import ctypes, os, random
        random.seed(0)
        from anyretry._waiting.clock import DEFAULT

        for _ in range(4):
            if not {fork}():
                random.seed(0)
                print([DEFAULT.draw() for _ in range(5)], flush=True)
                os._exit(0)
            os.wait()
    """)
    assert len(set(printed.splitlines())) == 4


def test_jitter_is_uniform():
    tenths = Counter(int(DEFAULT.draw() * 10) for _ in range(10_000))
    assert sorted(tenths) == list(range(10))
    assert all(750 < count < 1250 for count in tenths.values())  # Eight standard deviations.


def test_real_time_comes_back():
    with virtual_time() as outer, virtual_time() as inner:
        inner.advance(5)
    assert outer.now() == 5
    limited = RateLimit(1, per=60, max_wait=0)(Script("ok"))
    limited()
    with pytest.raises(RateLimited):
        limited()
    POLICY.replace(base_delay=0.001).call(Script(ConnectionError, "ok"))
    assert outer.sleeps == inner.sleeps == []


def test_the_plugin_imports_nothing_until_it_is_used():
    check = "import sys, pytest_anyretry; print({'anyretry', 'wrapt'} & set(sys.modules))"
    assert python("-c", check) == "set()\n"


def test_a_clock_is_shared_by_deepcopy_and_starts_anew_in_another_process():
    (clock := VirtualClock()).advance(5)
    assert copy.deepcopy(clock) is clock
    assert repr(clock) == "<VirtualClock at 5 s>"
    assert pickle.loads(pickle.dumps(Policy(clock=clock))).clock.now() == 0
