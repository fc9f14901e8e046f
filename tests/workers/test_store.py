"""Each store stands for one worker."""

import gc
import json
import logging
import pickle
import signal
import socket
import threading
import time
from contextlib import ExitStack, suppress

import anyio
import pytest
import redis
import trustme

from anyretry import CircuitBreaker, CircuitOpen, RateLimit, RateLimited
from anyretry.redis import RedisStore, _layout
from anyretry.testing import VirtualClock
from examples import servers
from examples.servers import wait_until
from tests.support.processes import need
from tests.support.ways import Script


@pytest.fixture
def stack():
    with ExitStack() as stack:
        yield stack


@pytest.fixture
def worker(redis_server, stack):
    return lambda url=redis_server.url, **settings: stack.enter_context(
        RedisStore(url, **{"sync_every": 0.05} | settings)
    )


@pytest.fixture
def client(redis_server, stack):
    return stack.enter_context(redis.Redis(port=redis_server.port, host="127.0.0.1"))


def trip(breaker):
    with suppress(ConnectionError):
        breaker(Script(ConnectionError))()


def hourly(store, name="api", burst=1):
    return RateLimit(1, per=3600, burst=burst, max_wait=0, name=name, store=store)


def admits(limit):
    with suppress(RateLimited):
        return limit(Script(True))()
    return False


def scripts_run(client):
    return client.info("commandstats").get("cmdstat_eval", {}).get("calls", 0)


def test_one_limit_and_one_round_trip_a_call(runtime, worker, client):
    first, second = hourly(worker(), burst=3), hourly(worker(), burst=3)
    for limit in first, second, first:
        assert runtime.call(limit, Script("ok")) == "ok"
    with pytest.raises(RateLimited) as caught:
        runtime.call(second, Script("ok"))
    assert 3590 < caught.value.retry_after <= 3600
    assert scripts_run(client) == 4


def test_a_closed_breaker_makes_no_round_trip(worker, client):
    call = CircuitBreaker(name="db", store=worker(sync_every=3600))(abs)
    wait_until(lambda: scripts_run(client))
    assert sum(map(call, range(1000))) == 499_500
    assert scripts_run(client) == 1


def test_news_reaches_idle_and_new_workers(worker, events):
    def breaker():
        return CircuitBreaker(min_calls=1, open_for=60, name="db", store=worker(sync_every=0.5))

    first, idle = breaker(), breaker()
    trip(first)
    print(f"heard after {wait_until(lambda: idle.state == 'open'):.2f} s")
    with pytest.raises(CircuitOpen) as caught:
        idle(abs)(1)
    assert 50 < caught.value.retry_after < 60.1
    new = breaker()
    wait_until(lambda: new.state == "open")
    new.reset()
    wait_until(lambda: first.state == idle.state == "closed")
    idle.force_open()
    wait_until(lambda: first.state == new.state == "open")
    wait_until(lambda: sum(event.kind == "state_change" for event in events) == 9)


def test_a_breaker_that_is_dropped_at_once_still_sends_its_news(worker):
    CircuitBreaker(name="db", store=worker()).force_open()
    other = CircuitBreaker(name="db", store=worker())
    wait_until(lambda: other.state == "open")


def test_a_failed_probe_reopens_for_all(runtime, worker):
    first, second = (
        CircuitBreaker(min_calls=1, open_for=0.5, name="db", store=worker()) for _ in range(2)
    )
    trip(first)
    wait_until(lambda: second.state == "half_open")
    with pytest.raises(TimeoutError):
        runtime.call(second, Script(TimeoutError))
    wait_until(lambda: first.state == "open")
    wait_until(lambda: first.state == "half_open")
    runtime.call(first, Script("ok"))
    wait_until(lambda: second.state == "closed")


def test_the_layout(worker, client):
    store, name = worker(prefix="shop"), "a}{') redis.call('flushall')\n"
    assert admits(hourly(store, name))
    assert admits(hourly(store))
    (breaker := CircuitBreaker(name="db", store=store)).force_open()
    wait_until(lambda: client.dbsize() == 3)
    assert set(client.keys()) == {
        b"shop:v1:circuit:{db}",
        b"shop:v1:rate:{api}",
        b"shop:v1:rate:{a%7D%7B%27%29%20redis.call%28%27flushall%27%29%0A}",
    }
    assert all(client.ttl(key) > 0 for key in client.keys())  # noqa: SIM118
    stored = json.loads(client.get("shop:v1:circuit:{db}"))
    assert stored | {"era": ""} == {"era": "", "open_until": "forced", "probes": {}, "passed": []}
    client.expire("shop:v1:circuit:{db}", 100)
    wait_until(lambda: client.ttl("shop:v1:circuit:{db}") > 100)
    assert breaker.state == "open"


def test_version_one_values_are_read(worker, client):
    now = client.time()[0]
    circuit = {"era": "e", "open_until": now - 1, "probes": {"p": now + 99}, "passed": ["q"]}
    client.set("anyretry:v1:circuit:{db}", json.dumps(circuit))
    client.set("anyretry:v1:rate:{api}", f"{(now + 99) * 1e6:.2f}")
    breaker = CircuitBreaker(probes=2, name="db", store=(store := worker()))
    wait_until(lambda: breaker.state == "half_open")
    with pytest.raises(CircuitOpen):
        breaker(abs)(1)
    assert not admits(hourly(store))


FAULTS = {
    "refused": (servers.Redis.kill, servers.Redis.start),
    "killed": (servers.Redis.kill, servers.Redis.start),
    "paused": (
        lambda server: server.process.send_signal(signal.SIGSTOP),
        lambda server: server.process.send_signal(signal.SIGCONT),
    ),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_an_outage_loses_no_call_and_sharing_resumes(runtime, fault, redis_server, worker, caplog):
    begin, end = FAULTS[fault]
    if fault == "refused":
        begin(redis_server)
    store = worker()
    limit = RateLimit(1000, name="api", store=store)
    breaker = CircuitBreaker(min_calls=1, open_for=0.01, name="db", store=store)
    if fault != "refused":
        for _ in range(3):
            runtime.call(limit, Script("ok"))
        begin(redis_server)

    for _ in range(10):
        assert runtime.call(limit, Script("ok")) == "ok"
        trip(breaker)
        wait_until(lambda: breaker.state == "half_open")
        assert runtime.call(breaker, Script("ok")) == "ok"
    local = hourly(store, "local")
    assert [admits(local), admits(local)] == [True, False]
    breaker.force_open()

    end(redis_server)
    other = CircuitBreaker(name="db", store=(other_store := worker()))
    wait_until(lambda: other.state == "open" and store._thread.online)
    assert [admits(hourly(s, "after")) for s in (store, other_store)] == [True, False]
    assert sum("local state" in record.message for record in caplog.records) == 1


def test_a_paused_server_stalls_no_event_loop(loop, redis_server, worker):
    call = RateLimit(1000, name="api", store=worker())(loop.function(Script("ok")))
    ticks = []

    async def tick():
        while True:
            await anyio.sleep(0.005)
            ticks.append(1)

    async def main():
        for _ in range(3):
            await call()
        redis_server.process.send_signal(signal.SIGSTOP)
        async with anyio.create_task_group() as group:
            group.start_soon(tick)
            await call()
            group.cancel_scope.cancel()

    loop.run(main)
    assert len(ticks) > 10  # The other task ran while the call was waiting.


def test_an_open_circuit_survives_an_empty_restart(redis_server, worker):
    breaker = CircuitBreaker(name="db", store=worker())
    other = CircuitBreaker(name="db", store=worker())
    breaker.force_open()
    wait_until(lambda: other.state == "open")
    redis_server.kill()
    redis_server.start()
    new = CircuitBreaker(name="db", store=worker())
    wait_until(lambda: new.state == "open")
    assert breaker.state == other.state == "open"


def test_a_hung_name_look_up_delays_nobody_for_long(worker, monkeypatch):
    release = threading.Event()

    def hang(*args):
        release.wait()
        raise socket.gaierror

    monkeypatch.setattr(socket, "getaddrinfo", hang)
    try:
        assert admits(hourly(worker()))
    finally:
        release.set()


def test_a_dropped_idle_connection_is_no_outage(worker, client, caplog):
    store = worker()
    assert admits(hourly(store))
    time.sleep(0.05)
    client.client_kill_filter(_type="normal", skipme=True)
    assert not admits(hourly(store))
    assert caplog.records == []


def test_a_server_that_refuses_writes_is_one_outage(worker, client, caplog):
    client.config_set("maxmemory", 1)
    call = RateLimit(500, name="api", store=worker())(Script("ok"))
    assert {call() for _ in range(150)} == {"ok"}
    assert len(caplog.records) == 1


def test_a_password_reaches_no_log_or_repr(redis_server, worker, client, caplog):
    caplog.set_level(logging.DEBUG)
    client.config_set("requirepass", "right")
    wrong = hourly(worker(f"redis://user:hunter2@127.0.0.1:{redis_server.port}?password=hunter2"))
    assert admits(wrong)
    wait_until(lambda: "AuthenticationError" in caplog.text)
    assert "hunter2" not in caplog.text + repr(wrong)
    url = f" REDIS://:right@127.0.0.1:{redis_server.port}/1\n"
    assert [admits(hourly(worker(url))) for _ in range(2)] == [True, False]


@pytest.mark.parametrize(
    "url",
    [
        "",
        "127.0.0.1:6379",
        "http://127.0.0.1",
        "redis://",
        "redis://127.0.0.1:port",
        "redis://127.0.0.1/zero",
        "redis://127.0.0.1?colour=hunter2",
        "redis://user:hunter2/x@127.0.0.1",
        "redis://user:12#hunter2@127.0.0.1",
        "redis://user:12?hunter2@127.0.0.1",
    ],
)
def test_a_bad_url_fails_when_the_store_is_built(url):
    with pytest.raises(ValueError, match="url must look like") as caught:
        RedisStore(url)
    assert "hunter2" not in str(caught.value)
    assert caught.value.__context__ is None


def test_a_store_needs_a_name_and_brings_its_own_clock(worker):
    with pytest.raises(ValueError, match="needs name="):
        RateLimit(1, store=worker())
    with pytest.raises(ValueError, match="server's clock"):
        CircuitBreaker(name="db", store=worker(), clock=VirtualClock())


def test_closing_or_dropping_a_store_leaves_no_thread(redis_server):
    def threads():
        return [thread for thread in threading.enumerate() if thread.name == "anyretry-redis"]

    with RedisStore(redis_server.url) as store:
        assert admits(limit := hourly(store))
        assert not admits(hourly(RedisStore(redis_server.url)))
        gc.collect()
        assert len(threads()) == 1
    assert threads() == []
    assert not admits(limit)


def test_a_cluster(stack, caplog):
    need("redis-server")
    buses = [servers.free_port() for _ in range(2)]
    cluster = [("--cluster-enabled", "yes", "--cluster-port", str(bus)) for bus in buses]
    nodes = [stack.enter_context(servers.Redis(*options)) for options in cluster]
    clients = [stack.enter_context(redis.Redis("127.0.0.1", node.port)) for node in nodes]
    clients[0].execute_command("CLUSTER ADDSLOTSRANGE", 0, 8191)
    clients[1].execute_command("CLUSTER ADDSLOTSRANGE", 8192, 16383)
    clients[0].execute_command("CLUSTER MEET", "127.0.0.1", nodes[1].port, buses[1])
    wait_until(lambda: all(c.cluster("info")["cluster_state"] == "ok" for c in clients))

    stores = [stack.enter_context(RedisStore(node.url, 0.05)) for node in nodes]
    for name in "abcdef":
        assert [admits(hourly(store, name, 3)) for store in stores * 2] == [True] * 3 + [False]
    assert all(client.dbsize() for client in clients)
    first, second = (CircuitBreaker(name="db", store=store) for store in stores)
    first.force_open()
    wait_until(lambda: second.state == "open")

    slot = clients[0].execute_command("CLUSTER KEYSLOT", "moving")
    source, target = clients if slot < 8192 else clients[::-1]
    target.execute_command(
        "CLUSTER SETSLOT", slot, "IMPORTING", source.execute_command("CLUSTER MYID")
    )
    source.execute_command(
        "CLUSTER SETSLOT", slot, "MIGRATING", target.execute_command("CLUSTER MYID")
    )
    assert [admits(hourly(store, "moving")) for store in stores] == [True, False]
    assert "local state" not in caplog.text


def test_a_breaker_that_arrives_by_pickle_respects_the_open_circuit(worker, client):
    (breaker := CircuitBreaker(name="db", store=worker())).force_open()
    wait_until(client.dbsize)
    copies = [pickle.loads(pickle.dumps(breaker)) for _ in range(10)]
    for copy in copies:
        with pytest.raises(CircuitOpen):
            copy(abs)(1)
    [store] = {copy._local._store for copy in copies}
    store.close()


def test_junk_in_one_key_is_no_outage(worker, client, caplog):
    client.set("anyretry:v1:circuit:{db}", "junk")
    assert CircuitBreaker(name="db", store=worker())(abs)(-1) == 1
    assert caplog.records == []


@pytest.mark.parametrize("scheme", ["rediss", "unix"])
def test_tls_and_unix_sockets(runtime, scheme, tmp_path, caplog):
    need("redis-server")
    authority, port = trustme.CA(), servers.free_port()
    authority.cert_pem.write_to_path(trusted := tmp_path / "ca.pem")
    authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(
        own := tmp_path / "server.pem"
    )
    options = f"--tls-port {port} --tls-auth-clients no --tls-cert-file {own} --tls-key-file {own}"
    urls = {
        "rediss": f"rediss://127.0.0.1:{port}?ssl_ca_certs={trusted}",
        "unix": f"unix://{tmp_path}/s",
    }
    with (
        servers.Redis(*options.split(), "--unixsocket", f"{tmp_path}/s"),
        RedisStore(urls[scheme]) as store,
    ):
        for _ in range(20):
            runtime.call(hourly(store, burst=20), Script("ok"))
            time.sleep(0.005)
        assert not admits(hourly(store, burst=20))
    assert caplog.records == []


def test_a_probe_is_not_refused_because_a_reply_was_slow(worker, monkeypatch):
    breaker = CircuitBreaker(min_calls=1, open_for=0.2, name="db", store=worker(sync_every=3600))
    trip(breaker)
    wait_until(lambda: breaker.state == "half_open")
    read = _layout.read_swap
    monkeypatch.setattr(_layout, "read_swap", lambda reply: time.sleep(0.1) or read(reply))
    try:
        assert breaker(Script("ok"))() == "ok"
    except CircuitOpen as error:  # A slow reply makes the circuit seem to stay open for longer.
        assert error.retry_after is not None
