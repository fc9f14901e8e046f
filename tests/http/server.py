"""Loopback servers that follow a script, and a proxy. Each test gets routes of its own."""

import hashlib
import itertools
import select
import socket
import struct
import threading
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import urlsplit

BLOCK = b"x" * 2**16


@dataclass
class Seen:
    method: str
    headers: object
    body: bytes = b""  # Or its start, if it is huge.
    size: int = 0
    digest: object = field(default_factory=hashlib.sha1)

    def take(self, data):
        self.size += len(data)
        self.digest.update(data)
        if self.size < 2**20:
            self.body += data


@dataclass
class Route:
    """Answers with each of its steps in turn, and then repeats the last."""

    url: str
    steps: tuple
    seen: list = field(default_factory=list)

    @property
    def calls(self):
        return len(self.seen)

    def header(self, name):
        return [request.headers.get(name) for request in self.seen]

    def next_step(self, seen):
        self.seen.append(seen)
        step = self.steps[min(self.calls, len(self.steps)) - 1]
        return reply(step) if isinstance(step, int) else step


def reply(status, body=None, **headers):
    data = str(status).encode() if body is None else body

    def step(handler):
        handler.read_body()
        handler.send_head(status, Content_Length=len(data), **headers)
        handler.wfile.write(b"" if handler.command == "HEAD" else data)

    return step


def redirect(status, route):
    return reply(status, Location=route.url)


def very_late(handler):
    """Answer after 30 s, unless the client has gone."""
    if not select.select([handler.connection], [], [], 30)[0]:
        reply(200)(handler)


def hang_up(handler):
    handler.read_body()
    handler.close_connection = True


def reset(handler):
    hang_up(handler)
    handler.connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
    handler.connection.close()


def cut(handler):
    hang_up(handler)
    handler.send_head(200, Content_Length=500)
    handler.wfile.write(b"half")


def stall(handler):
    hang_up(handler)
    handler.rfile.read(1)  # Until the client goes.


def unfinished(status):
    """Send a status, and a body that never ends."""

    def step(handler):
        hang_up(handler)
        handler.send_head(status, Content_Length=500)
        handler.rfile.read(1)

    return step


def slow_body(seconds):
    def step(handler):
        handler.send_head(200, Content_Length=4, Connection="close")
        threading.Event().wait(seconds)
        handler.wfile.write(b"late")
        handler.close_connection = True

    return step


def early(status):
    """Answer before reading the body."""

    def step(handler):
        handler.send_head(status, Content_Length=0, Connection="close")
        handler.close_connection = True
        handler.read_body(go_ahead=False)

    return step


def download(blocks):
    def step(handler):
        handler.send_head(200, Content_Length=blocks * len(BLOCK))
        for _ in range(blocks):
            handler.wfile.write(BLOCK)

    return step


class Quiet(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def handle(self):
        with suppress(OSError, ValueError):  # Clients here hang up on purpose.
            super().handle()

    def finish(self):
        with suppress(OSError):
            super().finish()

    def log_message(self, *args):
        pass


class Scripted(Quiet):
    def do_GET(self):
        self.seen = Seen(self.command, self.headers)
        self.server.routes[urlsplit(self.path).path].next_step(self.seen)(self)

    do_POST = do_PUT = do_PATCH = do_DELETE = do_HEAD = do_GET

    def handle_expect_100(self):
        return True  # It is for the step to say.

    def send_head(self, status, **headers):
        self.send_response_only(status)
        for name, value in headers.items():
            self.send_header(name.replace("_", "-"), str(value))
        self.end_headers()

    def read_body(self, go_ahead=True):
        if go_ahead and self.headers["Expect"]:
            self.send_head(100)
        if not self.headers["Transfer-Encoding"]:
            return self._read(int(self.headers["Content-Length"] or 0))
        while size := int(self.rfile.readline(), 16):
            self._read(size)
            self.rfile.readline()
        self.rfile.readline()

    def _read(self, size):
        while size:
            if not (data := self.rfile.read(min(size, len(BLOCK)))):
                raise ConnectionError
            self.seen.take(data)
            size -= len(data)


class Proxy(Quiet):
    """Relays to loopback, by CONNECT or by passing a request on."""

    def do_CONNECT(self):
        self._relay(int(self.path.rpartition(":")[2]), b"", b"HTTP/1.1 200 OK\r\n\r\n")

    def do_GET(self):
        self.headers["Via"] = "proxy"
        head = "".join(f"{name}: {value}\r\n" for name, value in self.headers.items())
        self._relay(urlsplit(self.path).port, f"{self.requestline}\r\n{head}\r\n".encode(), b"")

    def _relay(self, port, to_server, to_client):
        self.close_connection = True
        self.server.relayed.append(self.command)
        with socket.create_connection(("127.0.0.1", port)) as upstream:
            upstream.sendall(to_server)
            self.connection.sendall(to_client)
            other = {upstream: self.connection, self.connection: upstream}
            while data := (ready := select.select(list(other), [], [])[0][0]).recv(len(BLOCK)):
                other[ready].sendall(data)


class Server(ThreadingHTTPServer):
    request_queue_size = 128

    def __init__(self, handler, tls=None):
        super().__init__(("127.0.0.1", 0), handler)
        if tls:
            self.socket = tls.wrap_socket(self.socket, True, do_handshake_on_connect=False)
        self.url = f"{'https' if tls else 'http'}://127.0.0.1:{self.server_port}"
        self.routes, self.relayed, self._numbers = {}, [], itertools.count()

    def route(self, *steps):
        path = f"/private-path-{next(self._numbers)}"
        self.routes[path] = Route(self.url + path, steps)
        return self.routes[path]

    def stop(self):
        self.shutdown()
        self.server_close()


@contextmanager
def serving(handler, tls=None):
    with Server(handler, tls) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()
