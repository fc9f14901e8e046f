import asyncio
import json
import math
import pickle
import random
from contextlib import suppress

import pytest
from hypothesis import given
from hypothesis import strategies as st

from anyretry import AdaptiveRate, PerKey, Policy, RateLimited, retrying, scope
from anyretry._guards.adaptive_rate.pace import Pace
from anyretry.testing import VirtualClock
from examples.servers import wait_until
from tests.support.backends import Quota, Refusal, keep_busy
from tests.support.processes import in_thread
from tests.support.simulation import now, simulate
from tests.support.ways import HTTPError, Response, Runtime, Script


def guarded(backend, guard=None, client=0):
    @retrying(guards=[guard or AdaptiveRate()], rng=random.Random(client).random)
    async def request():
        await backend(client)

    return request


def throttle(guard, times=3, **headers):
    for _ in range(times):
        with pytest.raises(HTTPError):
            guard(Script(HTTPError(429, **headers)))()


@pytest.mark.parametrize("hints", [False, True])
@pytest.mark.parametrize("kind", ["bucket", "fixed", "sliding"])
@pytest.mark.parametrize(("calls", "per", "seconds"), [(20, 1, 120), (240, 60, 600)])
def test_finds_a_quota(kind, hints, calls, per, seconds):
    async def main():
        backend = Quota(kind, calls, per, hints=hints)
        assert await keep_busy(guarded(backend), 30, seconds) < 0.01
        assert backend.used() > 0.8
        assert backend.refused() < 0.08

    simulate(main())


def test_follows_a_quota_that_halves_and_then_quadruples():
    async def main():
        backend, guard = Quota("bucket", 20), AdaptiveRate()
        call = guarded(backend, guard)
        for calls in 20, 10, 40:
            backend.change_to(calls)
            assert await keep_busy(call, 10, 70) < 0.01
            assert guard.rate == pytest.approx(calls, rel=0.25)

    simulate(main())


def test_a_cold_burst_is_refused_only_once():
    async def main():
        backend = Quota("sliding", 100, 60)
        call = guarded(backend)
        outcomes = await asyncio.gather(*[call() for _ in range(500)], return_exceptions=True)
        assert outcomes.count(None) >= 495
        assert len(backend.log) < 500 + 400 + 100

    simulate(main())


def test_a_window_that_was_already_used_up_does_not_slow_the_next():
    async def main():
        backend = Quota("fixed", 1200, 60, hints=True)
        await asyncio.gather(*[backend() for _ in range(1200)])
        await keep_busy(guarded(backend), 30, 89)
        assert backend.used() > 0.75

    simulate(main())


def test_recovers_from_an_hour_of_429s():
    async def main():
        backend = Quota("bucket", 20)
        call = guarded(backend)
        await keep_busy(call, 10, 30)
        backend.strays, before = 1, len(backend.log)
        await keep_busy(call, 10, 3600)
        assert len(backend.log) - before < 400
        backend.strays = 0
        await keep_busy(call, 10, 120)
        before = len(backend.log)
        await keep_busy(call, 10, 10)
        assert len(backend.log) - before > 160

    simulate(main())


@pytest.mark.parametrize("strays", [0.005, 0.03])
def test_stray_429s_do_not_hold_the_rate_down(strays):
    async def main():
        backend = Quota("fixed", 50, strays=strays)
        await keep_busy(guarded(backend), 20, 150)
        assert backend.used() > 0.75

    simulate(main())


def test_learns_strays_that_begin_after_a_clean_spell():
    async def main():
        backend = Quota("bucket", 30)
        call = guarded(backend)
        await keep_busy(call, 10, 60)
        backend.strays = 0.03
        await keep_busy(call, 10, 240)
        before = len(backend.log)
        await keep_busy(call, 10, 30)
        assert len(backend.log) - before > 0.75 * 30 * 30

    simulate(main())


def test_clients_that_join_late_get_their_share():
    async def main():
        backend = Quota("bucket", 24)

        async def client(number):
            await asyncio.sleep(30 * number)
            await keep_busy(guarded(backend, client=number), 8, 300 - 30 * number)

        await asyncio.gather(*map(client, range(3)))
        assert backend.fairness(3) > 0.8
        assert backend.used() > 0.95

    simulate(main())


def test_delays_nothing_until_the_backend_throttles_more_than_now_and_then():
    async def main():
        guard, began = AdaptiveRate(), now()

        @guard
        async def call(number):
            if number % 20 == 0:
                raise Refusal(429)
            if number % 3 == 0:
                raise Refusal(503, retry_after=5)

        for number in range(1000):
            with suppress(Refusal):
                await call(number)
        assert (now(), guard.rate) == (began, None)

    simulate(main())


def test_stops_pacing_when_the_quota_is_gone():
    async def main():
        backend, guard = Quota("bucket", 5), AdaptiveRate()
        await keep_busy(guarded(backend, guard), 2, 30)
        assert guard.rate is not None
        backend.change_to(10**6)
        await keep_busy(guarded(backend, guard), 2, 120)
        assert guard.rate is None

    simulate(main())


@pytest.mark.parametrize(("hint", "pause"), [("0.25", 0.25), ("7", 7), ("9999", 60)])
def test_any_hint_pauses_everybody(way, hint, pause):
    guard = AdaptiveRate(max_wait=0, name="llm", clock=(clock := VirtualClock()))
    throttle(guard, 1, retry_after=hint)
    with pytest.raises(RateLimited, match="'llm' is paused") as caught:
        way.call(Policy(guards=[guard]), Script("ok"))
    assert caught.value.retry_after == pytest.approx(pause)
    clock.advance(pause)
    assert way.call(Policy(guards=[guard]), Script("ok")) == "ok"


def test_paces_calls_in_every_form(way, retry_clock):
    policy = Policy(attempts=4, base_delay=0, guards=[guard := AdaptiveRate()])
    assert way.call(policy, Script(*[HTTPError(429)] * 3, "ok")) == "ok"
    assert guard.rate is not None
    starts = [way.call(policy, retry_clock.now) for _ in range(5)]
    assert starts == sorted(set(starts))


def test_a_returned_429_counts(runtime):
    guard = AdaptiveRate(clock=VirtualClock())
    for _ in range(3):
        assert guard.rate is None
        assert runtime.call(guard, Script(Response(429))).status_code == 429
    assert guard.rate > 0


def test_a_wait_past_the_deadline_is_refused_at_once():
    async def main():
        throttle(guard := AdaptiveRate(), 1, retry_after="5")
        began = now()
        with scope(max_time=4), pytest.raises(RateLimited):
            await guard(asyncio.sleep)(0)
        assert now() == began

    simulate(main())


def test_reset_frees_waiters_of_every_runtime():
    throttle(guard := AdaptiveRate(), 1, retry_after="60")
    runtimes = map(Runtime, ["sync", "asyncio", "trio"])
    calls = [in_thread(runtime.call, guard, Script("ok")) for runtime in runtimes]
    wait_until(lambda: guard.queued == 3)
    guard.reset()
    assert [call.result(20) for call in calls] == ["ok"] * 3
    assert guard.rate is None


def test_calls_from_before_a_reset_teach_it_nothing():
    async def main():
        backend, guard = Quota("bucket", 1), AdaptiveRate()
        calls = [guard(backend.__call__)() for _ in range(10)]
        asyncio.get_running_loop().call_later(0.01, guard.reset)
        outcomes = await asyncio.gather(*calls, return_exceptions=True)
        assert (outcomes.count(None), guard.rate) == (1, None)

    simulate(main())


def test_settings_and_snapshot():
    guard = AdaptiveRate(name="llm")
    off = {"kind": "adaptive_rate", "name": "llm", "rate": None, "queued": 0, "paused_for": 0}
    assert guard.snapshot() == off
    throttle(guard, 1, retry_after="60")
    assert json.loads(json.dumps(guard.snapshot(), allow_nan=False))["rate"] > 0
    guard.update(max_wait="250ms")
    fresh = pickle.loads(pickle.dumps(guard))
    assert (fresh.max_wait, fresh.snapshot()) == (0.25, off)
    with pytest.raises(ValueError, match="max_wait"):
        AdaptiveRate(-1)


def test_per_key_keeps_a_rate_while_it_is_fresh():
    async def main():
        per_key = PerKey(lambda key: key, lambda key: AdaptiveRate())
        throttle(per_key["busy"])
        for seconds, is_kept in (20, True), (600, False):
            await asyncio.sleep(seconds)
            for key in range(3000):
                per_key(abs)(key)
            assert ("busy" in dict(per_key.items())) is is_kept

    simulate(main())


STEPS = st.tuples(
    st.sampled_from([0, 1e-9, 0.001, 0.3, 5, 4000]),
    st.sampled_from(["start", "start", "oldest", "newest"]),
    st.sampled_from([0, 0, 0.01, 1, 60]),
)


@given(st.lists(STEPS, min_size=10, max_size=60))
def test_no_history_stops_calls_for_long(steps):
    pace, time, tickets = Pace(), 1000.0, []
    for seconds, step, hint in steps:
        time += seconds
        if step == "start":
            time += max(pace.delay(time), 0)
            tickets.append(pace.start(time))
        elif tickets:
            pace.refused(tickets.pop(0 if step == "oldest" else -1), time, hint)
        assert 0 < pace.rate(time) <= math.inf
        assert pace.delay(time) <= 60 + 1e-6
