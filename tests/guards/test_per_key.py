import gc
import logging
import math
import threading
import time
import tracemalloc
from concurrent.futures import wait
from contextlib import suppress

import pytest

from anyretry import (
    Bulkhead,
    BulkheadFull,
    CircuitBreaker,
    CircuitOpen,
    PerKey,
    Policy,
    RateLimit,
    Timeout,
    retrying,
)
from anyretry.guards import Gate
from tests.support.processes import in_thread, script
from tests.support.ways import Script, story


def last(*args):
    return args[-1]


def breakers(**settings):
    return PerKey(last, lambda key: CircuitBreaker(min_calls=1), **settings)


def test_each_key_has_its_own_gates_and_is_kept_secret(call_way, caplog, events):
    caplog.set_level(logging.DEBUG, "anyretry")
    policy = Policy(guards=[per_key := breakers(name="tenants")])
    with pytest.raises(ConnectionError):
        call_way.call(policy, Script(ConnectionError), "hunter2")
    assert story(events) == ["open", "circuit_open"]
    with pytest.raises(CircuitOpen) as caught:
        call_way.call(policy, Script("ok"), "hunter2")
    assert call_way.call(policy, Script("ok"), "other") == "ok"
    assert {key: gate.state for key, gate in per_key.items()} == {
        "hunter2": "open",
        "other": "closed",
    }
    assert "hunter2" not in f"{caplog.text} {caught.value} {events} {per_key} {per_key.snapshot()}"


def test_a_noisy_tenant_holds_up_nobody_else(world, arrange):
    waits = []

    async def backend(tenant, asked):
        if tenant != "noisy":
            waits.append(world.now() - asked)
        await world.sleep(0.05)

    async def scenario():
        per_tenant = PerKey(lambda tenant, _: tenant, lambda _: [RateLimit(5), Bulkhead(2, None)])
        call = world.guard(arrange([RateLimit(50), per_tenant, Bulkhead(4, None)]), backend)
        world.crowd(lambda: call("noisy", 0), 60)
        world.steadily(lambda: call(len(waits), world.now()), 15, 10)

    world.run(scenario)
    assert world.outcomes == {"ok": 210}
    assert max(waits) < 0.2


def test_a_keys_open_circuit_empties_only_its_own_part_of_the_queue(world):
    told = []

    async def scenario():
        per_key = breakers()
        call = world.guard(
            retrying(guards=[Bulkhead(1, None), per_key]), lambda key: world.sleep(9)
        )

        async def caller(key):
            try:
                await call(key)
            except CircuitOpen:
                told.append((key, world.now()))

        for key in "abcbcb":
            world.spawn(caller, key)
            await world.sleep(0.1)
        per_key["b"].force_open()
        told.append(("b", world.now()))

    world.run(scenario)
    assert told == told[:1] * 4


def test_it_gives_what_build_gave_and_builds_once():
    built, meeting = [], threading.Barrier(4)

    def build(key):
        time.sleep(0.01)
        built.append([Bulkhead(9)])
        return built[-1]

    per_key = PerKey(last, build)
    call = per_key(last)
    for future in [in_thread(lambda: meeting.wait() * 0 + call(7)) for _ in range(4)]:
        assert future.result(10) == 7
    assert (per_key[7] is built[0], len(built), len(per_key)) == (True, 1, 1)


def test_idle_keys_are_forgotten_and_others_are_not(retry_clock):
    per_key = PerKey(
        lambda key, *_: key,
        lambda key: [
            CircuitBreaker(window=3600),
            RateLimit(1, burst=9, cost=lambda key, cost, work: cost),
        ],
    )
    call = per_key(lambda key, cost, work: work())
    call("idle", 1, Script("ok"))
    call("in debt", 9999, Script("ok"))
    with suppress(ConnectionError):
        call("has failed", 1, Script(ConnectionError))
    per_key["open"][0].force_open()
    per_key["paused"][1].pause(9999)
    per_key["updated"][1].update(rate=5)
    live = call("running", 1, lambda: retry_clock.advance(100) or dict(per_key.items()))
    assert live.keys() == {"in debt", "has failed", "open", "paused", "updated", "running"}
    per_key.reset()
    retry_clock.advance(100)
    assert dict(per_key.items()).keys() == {"updated"}


def test_above_max_keys_the_least_recently_used_go_unless_they_have_calls():
    per_key = PerKey(lambda key, *_: key, lambda key: Bulkhead(1), max_keys=3)
    call = per_key(lambda key, work=list: work())

    def others():
        for key in "abcdec":
            call(key)
        with pytest.raises(BulkheadFull):
            call("running")
        return dict(per_key.items()).keys()

    call("running")  # So that it has been at rest, too.
    assert call("running", others) == {"running", "e", "c"}


def test_one_off_keys_leave_memory_flat():
    call = breakers(max_keys=100)(last)

    def memory_after(keys):
        for key in keys:
            call(key)
        gc.collect()
        return tracemalloc.get_traced_memory()[0]

    tracemalloc.start()
    try:
        assert -memory_after(range(1000)) + memory_after(range(1000, 4000)) < 100_000
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize(
    ("key", "build", "error", "words"),
    [
        (["hunter2"], CircuitBreaker, TypeError, "hashable"),
        (math.nan, CircuitBreaker, ValueError, "NaN"),
        (TimeoutError, CircuitBreaker, TimeoutError, "key or build"),
        ("hunter2", TimeoutError, TimeoutError, "key or build"),
        ("hunter2", lambda: Timeout(1), TypeError, "must give a gate"),
        ("hunter2", lambda: None, TypeError, "must give a gate"),
    ],
)
def test_a_bad_key_fails_that_call_and_changes_nothing(call_way, key, build, error, words):
    make = Script(build) if build is TimeoutError else lambda key: build()
    per_key, work = PerKey(Script(key), make), Script("ok")
    with pytest.raises(error, match=words) as caught:
        call_way.call(Policy(guards=[per_key]), work)
    assert (work.calls, len(per_key), "hunter2" in str(caught.value)) == (0, 0, False)


def test_keys_can_share_a_gate_that_is_listed_too():
    common = Bulkhead(1)
    call = retrying(guards=[common, PerKey(last, lambda key: common)])(lambda key: common.in_flight)
    assert [call("a"), call("b"), common.in_flight] == [1, 1, 0]


def test_a_keys_gates_take_the_same_lock_as_its_calls():
    per_key = PerKey(last, lambda key: Bulkhead(1))
    with per_key[7]._joint.current().lock:
        blocked = in_thread(per_key(last), 7)
        assert not wait([blocked], 0.05).done
    assert blocked.result(10) == 7


def test_mistakes_are_named():
    with pytest.raises(TypeError, match=r"lambda key: CircuitBreaker\(\.\.\.\)"):
        PerKey(last, CircuitBreaker())
    with pytest.raises(TypeError, match=r"lambda key: CircuitBreaker\(\.\.\.\)"):
        PerKey(last, CircuitBreaker)
    with pytest.raises(TypeError, match=r"PerKey.*a block"):
        iter(Policy(guards=[breakers()]))


def test_asking_after_a_key_does_not_build_it():
    per_key = breakers()
    assert (bool(per_key), "a" in per_key, len(per_key)) == (True, False, 0)
    per_key(last)("a")
    assert ("a" in per_key, "b" in per_key) == (True, False)


class Open(Gate):
    def delay(self, call, now):
        return 0


@pytest.mark.parametrize("gate", [lambda: Bulkhead(1), CircuitBreaker, Open])
def test_a_key_is_forgotten_once_its_failure_is_old(retry_clock, gate):
    per_key = PerKey(last, lambda key: gate())
    with suppress(ConnectionError):
        per_key(Script(ConnectionError))("a")
    assert "a" in per_key
    retry_clock.advance(100)
    assert "a" not in per_key


def test_a_forked_child_has_none_of_its_parents_calls():
    printed = script("""
        import os, threading
        from anyretry import Bulkhead, PerKey

        per_key = PerKey(lambda key, work: key, lambda key: Bulkhead(1), max_keys=1)
        call, inside = per_key(lambda key, work: work()), threading.Event()
        hang = lambda: inside.set() or threading.Event().wait()
        threading.Thread(target=call, args=["a", hang], daemon=True).start()
        inside.wait()
        if not os.fork():
            print(call("a", lambda: "ok"), call("b", lambda: "a" in per_key), flush=True)
            os._exit(0)
        os.wait()
    """)
    assert printed == "ok False\n"
