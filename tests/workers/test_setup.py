"""Building a store, its keys, and what it says when it is set up wrongly."""

import gc
import json
import logging
import pickle
import re
import threading

import pytest
import redis
import redis.asyncio

from anyretry import Bulkhead, CircuitBreaker, RateLimit
from anyretry.redis import RedisStore, _faults
from anyretry.testing import VirtualClock
from examples.servers import Redis, wait_until
from tests.support.processes import ROOT
from tests.support.ways import Script
from tests.workers import servers
from tests.workers.servers import HOST
from tests.workers.support import admits, admitted, fill, hourly, patient

MANUAL = (ROOT / "docs" / "workers.md").read_text()


def use_everything(store, client, stack, name="api"):
    """Leave a key of each kind."""
    limit = hourly(store, name, burst=10**6)
    wait_until(lambda: admits(limit) and client.keys("*:claims:*"))
    limit.reset()
    limit.pause(600)
    assert fill(Bulkhead(1, name=name, store=store), stack) == 1
    CircuitBreaker(name=name, store=store).force_open()
    wait_until(lambda: admits(limit) or client.dbsize() == 6)
    return limit


def test_every_key_is_in_the_manual_and_expires(worker, client, stack):
    use_everything(worker(prefix="shop"), client, stack, "a}{') redis.call('flushall')\n")
    lives = {key.decode(): client.pttl(key) for key in client.scan_iter()}
    quoted = "a%7D%7B%27%29%20redis.call%28%27flushall%27%29%0A"
    listed = re.findall(r"^\| `anyretry(:v1:.*?)`", MANUAL, re.MULTILINE)
    assert len(listed) == 6
    assert set(lives) <= {f"shop{key.replace('NAME', quoted)}" for key in listed}
    assert -1 not in lives.values()


def test_an_open_circuits_key_is_kept_alive(worker, client):
    (breaker := CircuitBreaker(name="db", store=worker())).force_open()
    wait_until(lambda: client.exists(key := "anyretry:v1:circuit:{db}") and client.expire(key, 99))
    stored = json.loads(client.get(key := "anyretry:v1:circuit:{db}"))
    assert stored | {"era": ""} == {"era": "", "open_until": "forced", "probes": {}, "passed": []}
    wait_until(lambda: client.ttl(key) > 99)
    assert breaker.state == "open"


def test_version_one_values_are_read(worker, client):
    now = client.time()[0]
    circuit = {"era": "e", "open_until": now - 60, "probes": {"p": now + 999}, "passed": ["q"]}
    client.set("anyretry:v1:circuit:{db}", json.dumps(circuit))
    client.set("anyretry:v1:rate:{api}", f"{(now + 999) * 1e6:.2f}")
    breaker = CircuitBreaker(probes=2, name="db", store=(store := worker()))
    assert not admits(breaker)
    assert breaker.state == "half_open"
    assert not admits(hourly(store))


CIRCUIT = {"era": "e", "open_until": None, "probes": {}, "passed": []}
TEXTS = [
    *(b"\xff\xfe", "junk", "nan", "inf", "1e300", "[]", "[" * 100_000),
    *(json.dumps(CIRCUIT | {"open_until": value}) for value in ("soon", [], float("nan"))),
    *(json.dumps(CIRCUIT | change) for change in ({"probes": {"p": "x"}}, {"probes": []})),
]


def test_text_that_cannot_be_read_is_written_over(worker, client, caplog, stack):
    first, second = worker(), worker()
    for n, text in enumerate(TEXTS):
        for kind in "rate", "pause", "circuit":
            client.set(f"anyretry:v1:{kind}:{{{n}}}", text)
        for kind in "claims", "places":
            client.hset(f"anyretry:v1:{kind}:{{{n}}}", "worker", text)
        assert [admits(hourly(store, str(n))) for store in (first, second)] == [True, False]
        assert [fill(Bulkhead(1, name=str(n), store=s), stack) for s in (first, second)] == [1, 0]
        breaker, other = (CircuitBreaker(name=str(n), store=store) for store in (first, second))
        assert admits(breaker)
        breaker.force_open()
        wait_until(lambda other=other: other.state == "open")
    assert "Redis" not in caplog.text


@pytest.mark.parametrize("key", ["rate:{x}", "places:{x}", "circuit:{x}", "workers"])
def test_a_key_of_another_type_affects_only_its_own_guard(key, worker, client, caplog):
    client.rpush(f"anyretry:v1:{key}", "junk")
    first, second = worker(), worker()
    for guard in RateLimit, Bulkhead, CircuitBreaker:
        assert admits(guard(1, name="x", store=first))
    assert [admits(hourly(store)) for store in (first, second)] == [True, False]
    wait_until(lambda: f"another type in anyretry:v1:{key}" in caplog.text)
    assert "local state" not in caplog.text


def test_a_guard_is_shared_again_once_its_junk_is_deleted(worker, client):
    client.rpush(key := "anyretry:v1:rate:{api}", "junk")
    limit = hourly(worker(), burst=10**6)
    assert admits(limit)
    client.delete(key)
    wait_until(lambda: admits(limit) and client.exists(key))


def test_the_manuals_acl_is_enough(worker, client, redis_server, caplog, stack):
    [rules] = re.findall(r"^ACL SETUSER \S+ on >\S+ (.*?)```", MANUAL, re.MULTILINE | re.DOTALL)
    assert set(f"{_faults.COMMANDS} {_faults.LISTENING}".split()) <= set(rules.split())
    client.execute_command("ACL", "SETUSER", "u", "on", ">p", *rules.split())
    store = worker(patient(f"redis://u:p@{HOST}:{redis_server.port}"))
    use_everything(store, client, stack)
    breaker = CircuitBreaker(name="api", store=store)
    wait_until(lambda: breaker.state == "open" and client.pubsub_channels())
    stack.close()
    store.close()
    assert "Redis" not in caplog.text


@pytest.mark.parametrize(
    ("address", "words"),
    [
        ("redis://u:hunter2@{}", "user name or password"),
        ("redis://{}?password=hunter2", "user name or password"),
        ("redis://no-eval:p@{}", "ACL must allow this user ~anyretry:* +eval"),
        ("redis://released:p@{}", "+zadd"),
        ("redis://{}/99", "no database of that number"),
    ],
)
def test_a_setup_error_is_logged_with_its_fix(address, words, redis_server, worker, client, caplog):
    caplog.set_level(logging.DEBUG, "anyretry")
    for user, rules in ("no-eval", "+get"), ("released", "+eval +time +get +set +pttl +pexpire"):
        client.execute_command("ACL", "SETUSER", user, "on", ">p", "~*", *rules.split())
    limit = hourly(worker(patient(address.format(f"{HOST}:{redis_server.port}"))))
    assert admits(limit)
    wait_until(lambda: words in caplog.text)
    assert "hunter2" not in caplog.text + repr(limit)


def test_a_url_as_people_type_it(redis_server, worker, client):
    client.config_set("requirepass", "r/ght")
    url = f" REDIS://:r%2Fght@{HOST}:{redis_server.port}/1?socket_timeout=20&max_connections=1\n"
    assert [admits(hourly(worker(url))) for _ in range(2)] == [True, False]


def test_tls(runtime, worker, tmp_path, caplog):
    with servers.with_tls(tmp_path) as (_, url, trusted):
        options = {"ssl_ca_certs": str(trusted), "ssl_check_hostname": True}
        query = f"ssl_ca_certs={trusted}&ssl_check_hostname=true&ssl_cert_reqs=required"
        port = int(url.rpartition(":")[2])
        with worker(patient(f"{url}?{query}")) as store:
            assert runtime.call(hourly(store, burst=2), Script("ok")) == "ok"
            assert caplog.text == ""
        with worker(redis.Redis(HOST, port, ssl=True, **options)) as store:
            wait_until(lambda: admitted(hourly(store, burst=2)) <= 1 and store._thread.was_reached)


@pytest.mark.parametrize(
    ("address", "words"),
    [
        ("{tls}", "certificate is not trusted"),
        ("{tls}?ssl_ca_certs=missing.pem", "file that its TLS options name"),
        ("{tls}?ssl_ca_certs={trusted}", "ssl_certfile"),
        ("redis://{tls_address}", "rediss://"),
    ],
)
def test_a_tls_error_is_logged_with_its_fix(address, words, worker, tmp_path, caplog):
    with servers.with_tls(tmp_path, "--tls-auth-clients", "yes") as (_, url, trusted):
        url = address.format(tls=url, tls_address=url.partition("//")[2], trusted=trusted)
        assert admits(hourly(worker(patient(url))))
        wait_until(lambda: words in caplog.text)


def test_a_cluster_behind_tls(worker, tmp_path, caplog):
    with servers.with_tls(tmp_path, "--cluster-enabled", "yes", "--tls-cluster", "yes",
                          "--cluster-port", str(servers.free_port()),
                          "--cluster-announce-ip", HOST) as (server, url, trusted):  # fmt: skip
        servers.tell(server, "CLUSTER", "ADDSLOTSRANGE", 0, 16383)
        wait_until(lambda: b"cluster_state:ok" in servers.tell(server, "CLUSTER", "INFO"))
        stores = [worker(patient(f"{url}?ssl_ca_certs={trusted}")) for _ in range(2)]
        assert [admits(hourly(store)) for store in stores] == [True, False]
        assert caplog.text == ""


def test_a_unix_socket(worker, tmp_path):
    with Redis("--unixsocket", f"{tmp_path}/s"):
        url = patient(f"unix://{tmp_path}/s")
        assert [admits(hourly(worker(url))) for _ in range(2)] == [True, False]


@pytest.mark.parametrize(
    "options", [{}, {"decode_responses": True, "protocol": 3, "socket_timeout": None, "db": 2}]
)
def test_a_client_is_used_for_its_settings_and_left_alone(options, redis_server, worker):
    with redis.Redis(HOST, redis_server.port, **options) as client:
        before, own_id = dict(client.connection_pool.connection_kwargs), client.client_id()
        with worker(client) as store:
            breaker = CircuitBreaker(name="db", store=store)
            breaker.force_open()
            wait_until(lambda: client.exists("anyretry:v1:circuit:{db}"))
            assert repr(store) == f"RedisStore('{HOST}:{redis_server.port}')"
            with pytest.raises(TypeError, match="give it a URL"):
                pickle.dumps(breaker)
        assert (client.connection_pool.connection_kwargs, client.client_id()) == (before, own_id)


def test_what_is_not_a_sync_client_of_a_primary_is_refused():
    for wrong in redis.asyncio.Redis(host=HOST, port=1), redis.Sentinel([(HOST, 1)]), None, b"x":
        with pytest.raises(TypeError, match="sync redis-py client"):
            RedisStore(wrong)
    with pytest.raises(ValueError, match="master_for"):
        RedisStore(redis.Sentinel([(HOST, 1)]).slave_for("main"))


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


def test_settings_are_checked(worker):
    assert worker(lease="1m").lease == 60
    with pytest.raises(ValueError, match="lease must be more than 0"):
        worker(lease=0)
    for guard in RateLimit, Bulkhead, CircuitBreaker:
        with pytest.raises(ValueError, match="needs name="):
            guard(1, store=worker())
    with pytest.raises(ValueError, match="server's clock"):
        CircuitBreaker(name="db", store=worker(), clock=VirtualClock())


def test_closing_or_dropping_a_store_leaves_no_thread(redis_server, client):
    def threads():
        return {thread for thread in threading.enumerate() if thread.name == "anyretry-redis"}

    before, url = threads(), patient(redis_server.url)
    with RedisStore(url) as store:
        assert admits(limit := hourly(store))
        assert not admits(hourly(RedisStore(url)))
        wait_until(lambda: gc.collect() >= 0 and len(threads() - before) == 1)
    wait_until(lambda: threads() <= before)
    assert not client.exists("anyretry:v1:workers")
    assert admitted(limit) == 1
