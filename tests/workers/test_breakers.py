import json
import pickle
import time
from contextlib import ExitStack

import pytest

from anyretry import CircuitBreaker, CircuitOpen, PerKey, scope
from examples.servers import wait_until
from tests.support.processes import in_thread
from tests.support.ways import Script
from tests.workers.support import admits, commands, load_on, patient, trip

KEY = "anyretry:v1:circuit:{db}"


def breaker_on(store, **settings):
    return CircuitBreaker(**{"min_calls": 1, "open_for": 600, "name": "db"} | settings, store=store)


def listeners(client):
    return client.pubsub_numsub("__redis__:invalidate")[0][1]


def test_a_closed_breaker_makes_no_round_trip(worker, client, proxy):
    call = breaker_on(worker(patient(proxy.url), sync_every=3600))(abs)
    call(0)
    with proxy.holding(), scope(max_time=10):
        assert sum(map(call, range(1000))) == 499_500


def test_news_reaches_idle_and_new_workers(worker, events):
    first, idle = breaker_on(worker()), breaker_on(worker())
    trip(first)
    wait_until(lambda: idle.state == "open")
    with pytest.raises(CircuitOpen) as caught:
        idle(abs)(1)
    assert 500 < caught.value.retry_after < 620
    new = breaker_on(worker())
    assert not admits(new)
    new.reset()
    wait_until(lambda: first.state == idle.state == "closed")
    idle.force_open()
    wait_until(lambda: first.state == new.state == "open")
    wait_until(lambda: sum(event.kind == "state_change" for event in events) == 9)


def test_news_arrives_within_sync_every(worker, client):
    """A busy machine can delay any one piece of news, so five must come in time."""
    store = worker(sync_every=0.2)
    breakers = [breaker_on(store, name=str(n)) for n in range(1000)]
    first, idle = breaker_on(worker()), breaker_on(store)
    wait_until(lambda: listeners(client) == 2 and all(map(admits, breakers)))
    delays = []
    while sum(delay <= 0.2 for delay in delays) < 5:
        assert len(delays) < 40, delays
        state, change = [("open", first.force_open), ("closed", first.reset)][len(delays) % 2]
        change()
        delays.append(wait_until(lambda state=state: idle.state == state))


def test_10000_idle_breakers_cost_under_20_commands_a_second(worker, client):
    store = worker(sync_every=0.5)
    breakers = [breaker_on(store, name=str(n)) for n in range(10_000)]
    wait_until(lambda: all(breaker._local.has_caught_up for breaker in breakers), 60)
    wait_until(lambda: 0 < load_on(client, 2) <= 20)

    start, before = time.monotonic(), commands(client)
    assert admits(breaker_on(store))
    assert commands(client) - before <= 20 + 20 * (time.monotonic() - start)
    breaker_on(worker(), name="1234").force_open()
    wait_until(lambda: breakers[1234].state == "open")


def test_a_breaker_that_is_dropped_at_once_still_sends_its_news(worker):
    breaker_on(worker()).force_open()
    other = breaker_on(worker())
    wait_until(lambda: other.state == "open")


def test_a_failed_probe_reopens_for_all(runtime, worker, client):
    first, second = (breaker_on(worker(), open_for=0.2) for _ in range(2))
    trip(first)
    wait_until(lambda: second.state == "half_open")
    era = first._local.circuit.era

    def probe(breaker, outcome):
        try:
            return runtime.call(breaker, Script(outcome))
        except (CircuitOpen, TimeoutError) as error:  # By the server's clock, it may be too soon.
            return not isinstance(error, CircuitOpen)

    wait_until(lambda: probe(second, TimeoutError))
    wait_until(lambda: first._local.circuit.era != era)
    assert first.state != "closed"
    wait_until(lambda: probe(first, True))
    wait_until(lambda: second.state == "closed")


def half_open(client):
    circuit = {"era": "e", "open_until": client.time()[0] - 60, "probes": {}, "passed": []}
    client.set(KEY, json.dumps(circuit))


def test_a_probe_is_not_refused_because_a_reply_was_slow(worker, proxy):
    breaker = breaker_on(worker(patient(proxy.url)), open_for=0.2)
    trip(breaker)
    wait_until(lambda: not breaker._local._journal and breaker.state == "half_open")
    proxy.delay = 0.3
    # One that is refused says when to come back, which a slow reply must not keep putting off.
    assert admits(breaker) or admits(breaker)


def test_a_probe_waits_for_the_servers_word(worker, proxy, client):
    half_open(client)
    slow, quick = breaker_on(worker(patient(proxy.url))), breaker_on(worker())
    wait_until(lambda: slow.state == quick.state == "half_open")

    def while_the_other_probes():
        with pytest.raises(CircuitOpen, match="no time to hear"), scope(max_time=0.05):
            slow(abs)(1)
        second = in_thread(admits, slow)
        wait_until(lambda: slow.queued)
        held.close()
        return second.result()

    with ExitStack() as held:
        held.enter_context(proxy.holding())
        assert quick(while_the_other_probes)() is False


def test_without_tracking_breakers_read_while_they_are_in_use(worker, client, redis_server, caplog):
    client.execute_command("ACL", "SETUSER", "u", "on", ">p", "~*", "+@all", "-client|tracking")
    store = worker(patient(f"redis://u:p@127.0.0.1:{redis_server.port}"))
    busy, *idle = (breaker_on(store, name=str(n)) for n in range(200))
    wait_until(lambda: "client|tracking" in caplog.text)
    wait_until(lambda: load_on(client, 0.7) <= 20)
    other = worker()
    for name in "01":
        breaker_on(other, name=name).force_open()
    wait_until(lambda: len(client.keys("*:circuit:*")) == 2)
    assert not admits(idle[0])
    wait_until(lambda: not admits(busy))
    assert "local state" not in caplog.text


def test_listening_starts_again_after_its_connection_is_lost(worker, client):
    store = worker()
    idle, *_ = breakers = [breaker_on(store, name=str(n)) for n in range(100)]
    wait_until(lambda: listeners(client))
    client.client_kill_filter(_type="pubsub")
    wait_until(lambda: listeners(client))
    breaker_on(worker(), name="0").force_open()
    wait_until(lambda: idle._local.circuit.open_until)
    assert sum(map(admits, breakers)) == 99


@pytest.mark.parametrize("loss", ["restart", "flush"])
def test_an_open_circuit_survives_an_emptied_server(loss, redis_server, worker, client):
    breaker, other = breaker_on(worker()), breaker_on(worker())
    breaker.force_open()
    wait_until(lambda: other.state == "open")
    if loss == "flush":
        client.flushall()
    else:
        redis_server.kill()
        redis_server.start()
    new = breaker_on(worker())
    wait_until(lambda: new.state == "open")
    assert breaker.state == other.state == "open"


def test_each_key_has_its_own_shared_circuit(worker):
    first, second = (
        PerKey(str, lambda host, store=store: breaker_on(store, name=host))
        for store in (worker(), worker())
    )
    trip(first["a"])
    wait_until(lambda: not admits(second, "a"))
    assert admits(second, "b")


def test_a_breaker_that_arrives_by_pickle_respects_the_open_circuit(worker, client):
    (breaker := breaker_on(worker(lease=7))).force_open()
    wait_until(lambda: client.exists(KEY))
    copies = [pickle.loads(pickle.dumps(breaker)) for _ in range(10)]
    [store] = {copy.store for copy in copies}
    with store:
        assert store.lease == 7
        assert not any(map(admits, copies))
