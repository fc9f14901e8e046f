"""The scripts on a real server, with a clock that the test sets."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from anyretry import RateLimit, RateLimited
from anyretry.redis import _layout as layout
from anyretry.testing import VirtualClock
from examples.servers import Redis
from tests.workers.servers import client_of

EPOCH = 1_800_000_000


@pytest.fixture(scope="module")
def run():
    """Give a function that runs a script at a given time, or with no script empties the server."""

    def run(script=None, now=0):
        if script is None:
            return client.flushall()
        name, source, *rest = script.command
        source = source.replace(b"redis.call('TIME')", b"{%d, %d}" % (EPOCH, round(now * 1e6)))
        source = source.replace(b"math.ceil(micros / 1e3)", b"1e9")  # Keys expire in real time.
        return client.execute_command(name, source, *rest)

    with Redis() as server, client_of(server) as client:
        yield run


# Powers of two, so that neither side rounds, and ties are ties on both.
sixty_fourths = st.integers(0, 200).map(lambda n: n / 64)
costs = st.integers(0, 12)
steps = st.one_of(
    st.tuples(st.just("sleep"), sixty_fourths),
    st.tuples(st.just("pause"), sixty_fourths),
    st.tuples(st.just("call"), st.tuples(costs, costs)),
    st.tuples(st.just("call"), costs.map(lambda cost: (cost, cost))),
)


@settings(max_examples=150)
@given(
    st.sampled_from([1, 8, 64]),
    st.sampled_from([1, 1, 2, 20]),
    st.lists(steps, min_size=5, max_size=25),
)
def test_the_lua_and_the_python_arithmetic_agree(run, rate, burst, steps):
    clock = VirtualClock()
    limit = RateLimit(
        rate, burst=burst, max_wait=0, cost=lambda n, _: n, actual_cost=float, clock=clock
    )
    call, start, slack = limit(lambda _, actual: actual), clock.now(), (burst - 1) / rate

    def amend(**news):
        run(layout.amend("k", "p", slack=slack, interval=1 / rate, **news), clock.now() - start)

    run()
    for kind, value in steps:
        if kind == "sleep":
            clock.advance(value)
        elif kind == "pause":
            if burst == 1:  # In the one timestamp, a pause also uses up the burst.
                limit.pause(value)
                amend(floor=value or -1e9)
        else:
            script = layout.book("k", [value[0] / rate], slack=slack, first_within=0, rest_within=0)
            booking = layout.read_booking(run(script, clock.now() - start))
            try:
                call(*value)
            except RateLimited as error:
                assert (booking.calls, booking.wait) == (0, pytest.approx(error.retry_after))
            else:
                assert booking.calls == 1
                amend(change=(value[1] - value[0]) / rate)


@given(st.lists(st.tuples(st.integers(0, 4), sixty_fourths, sixty_fourths), max_size=30))
def test_live_claims_never_sum_to_more_than_one(run, reports):
    run()
    now, claims = 0, {}
    for worker, demand, gap in reports:
        now += gap / 4
        script = layout.claim("c", "p", str(worker), demand, life=3)
        claims[worker] = layout.read_claim(run(script, now)).part, now + 3
        assert sum(part for part, until in claims.values() if until >= now) <= 1 + 1e-9


@given(st.integers(1, 12), st.lists(st.integers(0, 15), min_size=1, max_size=6))
def test_places_are_dealt_evenly_and_never_past_the_limit(run, limit, wants):
    run()
    held = [0] * len(wants)
    for _ in range(4):
        for n, wanted in enumerate(wants):
            terms = {"ticket": n + 1, "waits_for": 2, "life": 10, "is_known": False}
            script = layout.lease("l", str(n), limit=limit, keep=0, wanted=wanted, **terms)
            held[n] = layout.read_lease(run(script)).held
            assert sum(held) <= limit
    expected = [0] * len(wants)
    for n in list(range(len(wants))) * limit:
        expected[n] += expected[n] < wants[n] and sum(expected) < limit
    assert held == expected


def test_a_dead_workers_turn_and_places_lapse(run):
    def ask(worker, now, wanted=1):
        terms = {"ticket": None, "waits_for": 2, "life": 10, "is_known": False}
        script = layout.lease("l", worker, limit=1, keep=0, wanted=wanted, **terms)
        return layout.read_lease(run(script, now)).held

    run()
    assert [ask("holder", 0), ask("waiter", 9), ask("live", 9.9)] == [1, 0, 0]
    assert [ask("live", 10.1), ask("live", 11.1)] == [0, 1]
