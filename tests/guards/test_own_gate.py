"""A gate written with public names only."""

import asyncio
import math
import pickle
from contextlib import suppress

import pytest

from anyretry import (
    Bulkhead,
    CircuitBreaker,
    CircuitOpen,
    PerKey,
    Policy,
    Rejected,
    retrying,
    scope,
)
from anyretry.guards import Gate, Setting
from tests.support.ways import CALL_FORMS, HTTPError, Response, Script


class Weight(Gate):
    most = Setting(lambda name, value: int(value))

    def __init__(self, most, **settings):
        self.running, self.heard = {}, []
        super().__init__(most=most, **settings)

    def prepare(self, call):
        call.notes[self] = call.args[-1] if call.args else 1

    def delay(self, call, now):
        return 0 if sum(self.running.values()) + call.notes[self] <= self.most else math.inf

    def take(self, call, now):
        self.running[call] = call.notes[self]

    def release(self, call, now):
        self.running.pop(call, None)
        call.defer(lambda: self.heard.append(call.outcome))


def test_it_queues_in_turn_and_obeys_deadlines_and_max_wait(world, arrange):
    starts = []

    async def backend(weight):
        starts.append((round(world.now()) % 100, weight))
        await world.sleep(1)

    async def scenario():
        call = world.guard(arrange([Weight(10, max_wait=5), Bulkhead(9)]), backend)
        for weight in 6, 6, 3, 11:
            world.spawn(world.note, call, weight)
            await world.sleep(0.01)
        with scope(max_time=0.5):
            await world.note(call, 1)

    world.run(scenario)
    assert starts == [(0, 6), (1, 6), (1, 3)]
    assert world.outcomes == {"ok": 3, Rejected.__name__: 2}


@pytest.mark.parametrize(
    ("ending", "outcome"),
    [
        ("fine", "ok"),
        (KeyError, "error"),
        (HTTPError(429), "throttled"),
        (Rejected, "nothing"),
        (KeyboardInterrupt, "nothing"),
    ],
)
def test_it_hears_each_outcome_once(way, ending, outcome):
    gate = Weight(1)
    with suppress(KeyError, HTTPError, Rejected, KeyboardInterrupt):
        way.call(
            Policy(attempts=1, guards=[gate]),
            lambda *_: Script(ending)(),
            *[1] * (way.form in CALL_FORMS),
        )
    assert (gate.heard, gate.running) == ([outcome], {})


def test_it_hears_of_a_returned_status_and_of_the_deadline(runtime):
    gate = Weight(1)
    runtime.call(gate, Script(Response(500)))
    with scope(max_time=0), suppress(TimeoutError):
        runtime.call(gate, Script(TimeoutError))
    assert gate.heard == ["error", "cut_off"]


@pytest.mark.parametrize("step", ["prepare", "delay", "take", "judge", "release"])
def test_one_that_raises_costs_the_other_gates_nothing(runtime, step):
    broken = type("Broken", (Weight,), {step: lambda *_: 1 / 0})(1)
    before, after = Bulkhead(1), Bulkhead(1)
    with pytest.raises(ZeroDivisionError):
        runtime.call(retrying(guards=[before, broken, after]), Script("ok"))
    assert before.in_flight == after.in_flight == 0


def test_it_can_be_updated_pickled_and_built_for_each_key():
    (gate := Weight(1, name="w")).update(most="7")
    assert repr(pickle.loads(pickle.dumps(gate))) == "Weight(most=7, name='w')"
    assert gate.snapshot() == {"kind": "Weight", "name": "w"}
    assert PerKey(abs, Weight)(abs)(3) == 3


def test_a_refusal_from_take_costs_the_other_gates_nothing(runtime):
    refusing = type("Refusing", (Weight,), {"take": Script(Rejected("no"))})(1)
    bulkhead, work = Bulkhead(1), Script("ok")
    with pytest.raises(Rejected, match="no"):
        runtime.call(retrying(guards=[bulkhead, refusing]), work)
    assert (work.calls, refusing.take.calls, bulkhead.in_flight) == (0, 1, 0)


def test_a_cancellation_inside_a_group_cuts_a_call_off(loop):
    gate = Weight(1)
    with pytest.raises(BaseExceptionGroup):
        loop.call(gate, Script(BaseExceptionGroup("", [KeyError(), asyncio.CancelledError()])))
    assert gate.heard == ["cut_off"]


def test_a_setting_that_was_not_declared_is_named():
    with pytest.raises(TypeError, match="Weight declares no Setting called least"):
        Weight(1, least=0)


def test_an_open_circuit_is_named_before_any_other_refusal(runtime, arrange):
    refusing = type("Refusing", (Weight,), {"delay": Script(Rejected)})(1)
    (breaker := CircuitBreaker()).force_open()
    with pytest.raises(CircuitOpen):
        runtime.call(arrange([refusing, breaker]), Script("ok"))
