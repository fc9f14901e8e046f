"""Redis is killed, paused, slow, or failed over."""

import socket
import threading
from contextlib import ExitStack

import anyio
import pytest
import redis

from anyretry import Bulkhead, CircuitBreaker, RateLimit, RateLimited, Rejected, add_listener, scope
from examples.servers import Redis, wait_until
from tests.support.processes import in_thread
from tests.support.ways import Script
from tests.workers import servers
from tests.workers.support import (
    admits,
    admitted,
    fill,
    free_places,
    hourly,
    patient,
    trip,
    wait_for_company,
    wait_for_outage,
    wait_for_recovery,
)

FAULTS = {
    "refused": (Redis.kill, Redis.start),
    "killed": (Redis.kill, Redis.start),
    "paused": (servers.pause, servers.resume),
}


def is_shared(stores, name):
    return [admits(hourly(store, name)) for store in stores] == [True] + [False] * len(stores[1:])


def wait_for_sharing(stores, start=""):
    names = (f"{start}{n}" for n in range(10**6))
    wait_until(lambda: all(is_shared(stores, next(names)) for _ in range(6)), 60)


@pytest.mark.parametrize("fault", FAULTS)
def test_an_outage_loses_no_call_and_sharing_resumes(runtime, fault, redis_server, worker, caplog):
    begin, end = FAULTS[fault]
    if fault == "refused":
        begin(redis_server)
    store = worker(redis_server.url if fault == "paused" else None)
    gates = RateLimit(1000, name="api", store=store), Bulkhead(2, name="api", store=store)
    breaker = CircuitBreaker(min_calls=1, open_for=0.01, name="db", store=store)
    if fault != "refused":
        assert all(map(admits, gates))
        begin(redis_server)

    for _ in range(5):
        for gate in gates:
            assert runtime.call(gate, Script("ok")) == "ok"
        trip(breaker)
        wait_until(lambda: breaker.state == "half_open")
        assert runtime.call(breaker, Script("ok")) == "ok"
    assert admitted(local := hourly(store, "local")) == 1
    breaker.force_open()
    wait_until(lambda: "local state" in caplog.text)
    assert fault == "paused" or caplog.text.count("local state") == 1

    end(redis_server)
    other = CircuitBreaker(name="db", store=(other_store := worker()))
    wait_until(lambda: other.state == "open")
    wait_for_sharing([store, other_store])
    assert not admits(local)  # Its call in the outage has been charged.


@pytest.mark.parametrize(("busy", "least"), [(0, 0.3), (1, 0.3), (20, 0.6)])
def test_in_an_outage_twenty_workers_keep_to_one_limit(busy, least, redis_server, worker, client):
    """With a limit that does not refill, a worker's share is what it gets of the burst."""
    stores = [worker() for _ in range(20)]
    limits = [hourly(store, burst=1000, cost=lambda cost=1: cost) for store in stores]
    wait_for_company(*stores)

    def are_claims_made():
        assert all(admits(limit, 0.001) for limit in limits[:busy])
        return sum(limit._slots._share._claim.part for limit in limits) >= 0.9

    if busy:
        wait_until(are_claims_made)
    redis_server.kill()
    assert all(admits(limit, 0) for limit in limits)
    wait_for_outage(*stores)
    counts = list(map(admitted, limits))
    assert min(counts) > 1
    assert least * 1000 <= sum(counts[: busy or None]) <= sum(counts) <= 1250 + 20


def test_workers_that_were_each_alone_in_turn_do_not_each_claim_it_all(redis_server, worker):
    stores = [worker() for _ in range(4)]
    limits = [hourly(store, burst=1000, cost=lambda cost=1: cost) for store in stores]
    wait_for_company(*stores)
    for limit in limits:
        wait_until(lambda it=limit: admits(it, 0.001) and it._slots._share._claim.part > 0.7)
    redis_server.kill()
    assert all(admits(limit, 0) for limit in limits)
    wait_for_outage(*stores)
    counts = list(map(admitted, limits))
    assert counts[-1] >= 300
    assert sum(counts) <= 1250 + 4


def test_a_worker_that_has_the_server_to_itself_keeps_the_whole_limit(redis_server, worker):
    limit = hourly(store := worker(), burst=50)
    wait_until(lambda: store._thread.is_only_worker)
    assert admits(limit)
    redis_server.kill()
    assert admitted(limit) == 49


def test_a_worker_that_never_reached_the_server_allows_the_full_limit(redis_server, worker):
    redis_server.kill()
    assert admitted(hourly(store := worker(), burst=50)) == 50
    assert free_places(Bulkhead(12, name="db", store=store)) == 12


def test_a_pause_outlasts_an_outage_and_reaches_the_others_after_it(redis_server, worker):
    redis_server.kill()
    limit = hourly(worker(), burst=10**5)
    limit.pause(600)
    assert not admits(limit)
    redis_server.start()
    other = hourly(worker(), burst=10**5)
    wait_until(lambda: not admits(other))


def test_without_tracking_news_from_an_outage_is_sent_after_it(worker, client, redis_server):
    client.execute_command("ACL", "SETUSER", "u", "on", ">p", "~*", "+@all", "-client|tracking")
    store = worker(patient(f"redis://u:p@127.0.0.1:{redis_server.port}"))
    breaker = CircuitBreaker(name="db", store=store)
    assert admits(breaker)
    client.config_set("maxmemory", 1)
    wait_for_outage(store)
    breaker.force_open()
    client.config_set("maxmemory", 0)
    wait_until(lambda: client.exists("anyretry:v1:circuit:{db}"))


def test_in_an_outage_a_worker_keeps_the_places_that_it_held(redis_server, worker):
    stores = [worker() for _ in range(4)]
    bulkheads = [Bulkhead(12, name="db", store=store) for store in stores]
    wait_for_company(*stores)
    with ExitStack() as held:
        assert [fill(bulkhead, held) for bulkhead in bulkheads] == [12, 0, 0, 0]
        redis_server.kill()
    wait_for_outage(*stores)
    with ExitStack() as held:
        assert [fill(bulkhead, held) for bulkhead in bulkheads] == [12, 1, 1, 1]
        redis_server.start()
        wait_for_recovery(*stores)
        assert [fill(bulkhead, held) for bulkhead in bulkheads] == [0, 0, 0, 0]
    wait_until(lambda: free_places(bulkheads[-1]) == 12)


def test_replies_that_take_half_a_second_are_no_outage(worker, proxy, caplog):
    proxy.delay = 0.5
    for name in "abcde":  # A busy machine can stretch a reply past the limit, but not every time.
        caplog.clear()
        limits = [hourly(worker(proxy.url), name, burst=10) for _ in range(2)]
        count = sum(call.result() for call in [in_thread(admits, it) for it in limits * 7])
        if (count, caplog.text) == (10, ""):
            break
    proxy.delay = 0
    assert (count, caplog.text) == (10, "")


@pytest.mark.parametrize("guard", [RateLimit, Bulkhead, CircuitBreaker])
def test_a_call_with_no_time_to_hear_from_the_server_is_rejected(runtime, guard, worker, proxy):
    work = Script("ok")
    with proxy.holding():
        gate = guard(1, name="api", store=worker(patient(proxy.url)))
        for _ in range(2):
            with pytest.raises(Rejected, match="no time to hear"), scope(max_time=0.05):
                runtime.call(gate, work)
    assert work.calls == 0
    assert runtime.call(gate, work) == "ok"


def test_short_deadlines_do_not_slip_past_a_limit_that_is_used_up(worker, proxy):
    limit = hourly(worker(patient(proxy.url)))
    assert admits(limit)
    proxy.delay = 0.3
    for _ in range(15):
        with pytest.raises(RateLimited), scope(max_time=0.05):
            limit(abs)(1)
    proxy.delay = 0


def test_a_paused_server_stalls_no_event_loop(loop, worker, proxy):
    limit = RateLimit(1, name="api", store=worker(patient(proxy.url)))
    call = limit(loop.function(work := Script("ok")))

    async def main():
        async with anyio.create_task_group() as group:
            with proxy.holding():
                group.start_soon(call)
                for _ in range(10):
                    await anyio.sleep(0.005)
                assert (limit.queued, work.calls) == (1, 0)

    loop.run(main)
    assert work.calls == 1


def test_a_hung_name_look_up_is_an_outage(worker, redis_server, monkeypatch, caplog):
    release = threading.Event()

    def hang(*args):
        release.wait()
        raise socket.gaierror

    monkeypatch.setattr(socket, "getaddrinfo", hang)
    try:
        assert admits(hourly(worker(redis_server.url)))
        wait_until(lambda: "local state" in caplog.text)
    finally:
        release.set()


def test_a_listener_that_calls_a_shared_guard_does_not_hang_the_store(worker, redis_server, stack):
    store = worker(f"{redis_server.url}?socket_timeout=0.2")
    limit, calls = RateLimit(10, name="alerts", store=store), []
    here = threading.current_thread()
    stack.callback(
        add_listener(lambda event: threading.current_thread() is here or limit(calls.append)(1))
    )
    breaker = CircuitBreaker(name="db", store=store)
    CircuitBreaker(name="db", store=worker()).force_open()
    wait_until(lambda: calls and breaker.state == "open")
    wait_for_sharing([store, worker()])


def test_a_dropped_idle_connection_is_no_outage(worker, client, caplog):
    store = worker()
    assert admits(hourly(store))
    client.client_kill_filter(_type="normal", skipme=True)
    assert not admits(hourly(store))
    assert caplog.records == []


def test_a_server_that_refuses_writes_is_one_outage(worker, client, caplog):
    client.config_set("maxmemory", 1)
    call = RateLimit(200, name="api", store=(store := worker()))(Script("ok"))
    assert {call() for _ in range(150)} == {"ok"}
    assert len(caplog.records) == 1
    client.config_set("maxmemory", 0)
    wait_for_sharing([store, worker()])


def check_failover(group, stores):
    breakers = {name: [CircuitBreaker(name=name, store=s) for s in stores] for name in "abcd"}
    wait_for_sharing(stores, "before")
    with ExitStack() as held:
        bulkhead, other = (Bulkhead(2, name="b", store=store) for store in stores)
        assert fill(bulkhead, held) == 2
        group.primary.kill()
        assert all(admits(hourly(store, f"during {n}")) for n, store in enumerate(stores))
        group.promote()
        wait_for_sharing(stores, "after")
        wait_until(lambda: not admits(other))
    for first, _ in breakers.values():
        first.force_open()
    wait_until(lambda: all(idle._local.circuit.open_until for _, idle in breakers.values()))
    wait_until(
        lambda: servers.tell(group.replica, "PUBSUB", "NUMSUB", "__redis__:invalidate")[1] == 2
    )


def test_a_sentinel_failover(worker, tmp_path):
    with servers.SentinelGroup(tmp_path) as group:
        clients = [servers.through_sentinel(group.sentinel.port) for _ in range(2)]
        check_failover(group, stores := list(map(worker, clients)))
        group.sentinel.kill()
        servers.tell(group.replica, "CLIENT", "KILL", "TYPE", "normal")
        wait_for_sharing(stores, "with no Sentinel")


def test_a_cluster_survives_a_moving_slot_and_the_loss_of_the_node_in_its_url(worker, caplog):
    with servers.Cluster() as group:
        nodes = group.primary, group.other
        stores = [worker(patient(node.url)) for node in nodes]
        for name in "abcdef":
            assert [admits(hourly(store, name, 3)) for store in stores * 2] == [True] * 3 + [False]
        assert all(servers.tell(node, "DBSIZE") for node in nodes)

        slot = servers.tell(group.primary, "CLUSTER", "KEYSLOT", "moving")
        source, target = nodes if slot < 8192 else nodes[::-1]
        for node, state, peer in (target, "IMPORTING", source), (source, "MIGRATING", target):
            peer_id = servers.tell(peer, "CLUSTER", "MYID")
            servers.tell(node, "CLUSTER", "SETSLOT", slot, state, peer_id)
        assert is_shared(stores, "moving")
        assert "local state" not in caplog.text
        for node in nodes:
            servers.tell(node, "CLUSTER", "SETSLOT", slot, "STABLE")

        stores[1].close()
        client = redis.RedisCluster(servers.HOST, group.primary.port, decode_responses=True)
        stores[1] = worker(client)
        client.disconnect_connection_pools()
        check_failover(group, stores)
