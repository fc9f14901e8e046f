"""Redis in its other shapes, all on loopback: slow, with TLS, in a Sentinel group, a cluster."""

import signal
import socket
import threading
import time
from contextlib import ExitStack, contextmanager, suppress
from queue import SimpleQueue

import redis
import trustme
from redis.backoff import NoBackoff
from redis.retry import Retry

from examples.servers import Redis, free_port, wait_until

HOST = "127.0.0.1"
QUICK_REPLICATION = ("--repl-diskless-sync-delay", "0")


def client_of(server, **options):
    return redis.Redis(HOST, server.port, protocol=2, retry=Retry(NoBackoff(), 1), **options)


def tell(server, *command):
    with client_of(server) as client:
        return client.execute_command(*command)


def info(server, section):
    with client_of(server) as client:
        return client.info(section)


def pause(server):
    server.process.send_signal(signal.SIGSTOP)


def resume(server):
    server.process.send_signal(signal.SIGCONT)


def is_replicating(replica):
    return info(replica, "replication").get("master_link_status") == "up"


class Proxy:
    """Forwards to a server, and holds each reply back for `delay` seconds."""

    def __init__(self, server):
        self._server, self._sockets, self.delay = server, [], 0
        self._flowing = threading.Event()
        self._flowing.set()
        self._listener = socket.create_server((HOST, 0))
        self.port = self._listener.getsockname()[1]
        self.url = f"redis://{HOST}:{self.port}"

    def __enter__(self):
        self._acceptor = self._start(self._accept)
        return self

    def __exit__(self, *exc_info):
        self._hang_up(self._listener)
        self._acceptor.join()
        for end in [self._listener, *self._sockets]:
            self._hang_up(end)
            end.close()

    @contextmanager
    def holding(self):
        """Hold back every reply until the block ends."""
        self._flowing.clear()
        try:
            yield
        finally:
            self._flowing.set()

    def _start(self, job, *args):
        (thread := threading.Thread(target=job, args=args, daemon=True)).start()
        return thread

    def _hang_up(self, end):
        with suppress(OSError):
            end.shutdown(socket.SHUT_RDWR)

    def _accept(self):
        with suppress(OSError):
            while True:
                near, far = self._listener.accept()[0], socket.socket()
                self._sockets += [near, far]
                if far.connect_ex((HOST, self._server.port)):
                    self._hang_up(near)
                    continue
                for source, sink in (near, far), (far, near):
                    sink.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                    self._start(self._read, source, held := SimpleQueue())
                    self._start(self._write, sink, held, source is far)

    def _read(self, source, held):
        with suppress(OSError):
            while data := source.recv(65536):
                held.put((time.monotonic(), data))
        held.put(None)

    def _write(self, sink, held, is_reply):
        with suppress(OSError):
            for came, data in iter(held.get, None):
                if is_reply:
                    time.sleep(max(came + self.delay - time.monotonic(), 0))
                    self._flowing.wait()
                sink.sendall(data)
        self._hang_up(sink)


class Group:
    """Servers that fail over when told to. Left to their own timers, load could set them off."""

    def __enter__(self):
        with ExitStack() as stack:
            self._start(lambda *options: stack.enter_context(Redis(*options)))
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *exc_info):
        self._stack.close()


class SentinelGroup(Group):
    def __init__(self, folder):
        self._config = folder / "sentinel.conf"

    def _start(self, run):
        self.primary = run(*QUICK_REPLICATION)
        self.replica = run("--replicaof", HOST, str(self.primary.port))
        wait_until(lambda: is_replicating(self.replica))
        self._config.write_text(
            f"sentinel monitor main {HOST} {self.primary.port} 1\n"
            "sentinel down-after-milliseconds main 100000\n"
        )
        self.sentinel = run(str(self._config), "--sentinel")
        wait_until(lambda: info(self.sentinel, "sentinel")["master0"]["slaves"])
        self.url = f"sentinel:{self.sentinel.port}"

    def promote(self):
        def is_promoted():
            with suppress(
                redis.ResponseError
            ):  # It has yet to hear from the replica, or has begun.
                tell(self.sentinel, "SENTINEL", "FAILOVER", "main")
            time.sleep(0.05)
            return info(self.replica, "replication")["role"] == "master"

        wait_until(is_promoted, 60)


def through_sentinel(port):
    return redis.Sentinel([(HOST, port)]).master_for("main")


class Cluster(Group):
    """Two primaries. The first has a replica."""

    def __init__(self, *options):
        self._options = ("--cluster-enabled", "yes", *QUICK_REPLICATION, *options)

    def _start(self, run):
        buses = [free_port() for _ in range(3)]
        self.nodes = [run(*self._options, "--cluster-port", str(bus)) for bus in buses]
        self.primary, self.other, self.replica = self.nodes
        self.url = self.primary.url
        tell(self.primary, "CLUSTER", "ADDSLOTSRANGE", 0, 8191)
        tell(self.other, "CLUSTER", "ADDSLOTSRANGE", 8192, 16383)
        for n, node in enumerate(self.nodes):
            tell(node, "CLUSTER", "SET-CONFIG-EPOCH", n + 1)
        for n, node in enumerate(self.nodes):
            tell(self.nodes[n - 1], "CLUSTER", "MEET", HOST, node.port, buses[n])
        leader = tell(self.primary, "CLUSTER", "MYID")
        wait_until(lambda: leader in tell(self.replica, "CLUSTER", "NODES"))
        tell(self.replica, "CLUSTER", "REPLICATE", leader)
        wait_until(lambda: is_replicating(self.replica) and all(map(self._is_ready, self.nodes)))

    def _is_ready(self, node):
        is_up = b"cluster_state:ok" in tell(node, "CLUSTER", "INFO")
        return is_up and b"slave" in tell(node, "CLUSTER", "NODES")

    def promote(self):
        tell(self.replica, "CLUSTER", "FAILOVER", "TAKEOVER")


@contextmanager
def with_tls(folder, *options):
    """Run a server with a TLS port too. Give it, that port's URL, and its authority's file."""
    authority, port = trustme.CA(), free_port()
    authority.cert_pem.write_to_path(trusted := folder / "ca.pem")
    own = folder / "server.pem"
    authority.issue_cert(HOST).private_key_and_cert_chain_pem.write_to_path(own)
    tls = (
        f"--tls-port {port} --tls-cert-file {own} --tls-key-file {own} --tls-ca-cert-file {trusted}"
    )
    with Redis(*tls.split(), "--tls-auth-clients", "no", *options) as server:
        yield server, f"rediss://{HOST}:{port}", trusted
