"""Loopback servers that go wrong: as the first word of the path asks, or by a script."""

import json
import socket
import ssl
import struct
import threading
from contextlib import ExitStack, contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import NamedTuple

import trustme

from anyretry import is_safe_to_repeat, is_throttled, is_transient
from examples.servers import free_port


class Handler(BaseHTTPRequestHandler):
    def handle(self):
        with suppress(OSError):
            super().handle()

    def log_message(self, *args):
        pass

    def do_GET(self):
        self.rfile.read(int(self.headers["Content-Length"] or 0))
        fault, _, code = self.path.split("/")[1].partition(".")
        if fault.isdigit():
            error = {"type": code, "code": code, "message": "no"}
            self.answer(int(fault), {"__type": code, "error": error}, {"Retry-After": "7"})
        elif fault == "redirect":
            self.answer(303, {}, {"Location": f"http://127.0.0.1:{free_port()}/"})
        elif fault == "cut":
            self.wfile.write(b"HTTP/1.1 200 OK\r\nContent-Length: 500\r\n\r\n[1, 2")
        elif fault == "stall":
            self.rfile.read(1)
        elif fault == "reset":
            self.connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
            self.connection.close()

    do_POST = do_HEAD = do_GET

    def answer(self, status, body, headers):
        data = body if isinstance(body, bytes) else json.dumps(body).encode()
        self.send_response(status)
        for name, value in ({"Content-Type": "application/json"} | headers).items():
            self.send_header(name, value)
        self.send_header("Content-Length", str(len(data)))
        self.end_headers()
        self.wfile.write(data)


@contextmanager
def faulty_urls():
    """Give a function from a fault's name to a URL that shows it."""
    with ExitStack() as stack:
        plain, secure = (
            stack.enter_context(ThreadingHTTPServer(("127.0.0.1", 0), Handler)) for _ in range(2)
        )
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        trustme.CA().issue_cert("127.0.0.1").configure_cert(context)
        secure.socket = context.wrap_socket(secure.socket, True, do_handshake_on_connect=False)
        for server in plain, secure:
            threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
            stack.callback(server.shutdown)
        special = {
            "refused": f"http://127.0.0.1:{free_port()}",
            "certificate": f"https://127.0.0.1:{secure.server_port}",
        }
        yield lambda fault: f"{special.get(fault, f'http://127.0.0.1:{plain.server_port}')}/{fault}"


class Reply(NamedTuple):
    status: int
    body: object = None  # Bytes, or anything that JSON can hold.
    headers: dict | None = None


DROP = "read the request, and hang up"
CUT = "send the start of a reply, and hang up"
DOWN = "stop listening"


class ScriptedHandler(Handler):
    def do_GET(self):
        if self.headers["Expect"]:
            self.wfile.write(b"HTTP/1.1 100 Continue\r\n\r\n")
        self.rfile.read(int(self.headers["Content-Length"] or 0))
        server = self.server
        step = server.steps[min(server.requests, len(server.steps) - 1)]
        server.requests += 1
        if server.steps[server.requests :] == (DOWN,):
            server.stop_listening()
        if step == CUT:
            self.wfile.write(b"HTTP/1.1 200 OK\r\nContent-Length: 500\r\n\r\n[1, 2")
        elif step != DROP:
            self.answer(step.status, step.body or {}, step.headers or {})

    do_POST = do_PUT = do_DELETE = do_HEAD = do_GET


class Scripted:
    """A server that gives each request the next step, and repeats the last. It counts `requests`.

    With a `handler`, it speaks any protocol: `handler(connection, address, server)`.
    """

    def __init__(self, *steps, handler=ScriptedHandler):
        self._listener = socket.create_server(("127.0.0.1", 0))
        self._handler = handler
        self.port = self._listener.getsockname()[1]
        self.url = f"http://127.0.0.1:{self.port}"
        self.play(*steps)

    def play(self, *steps):
        self.steps, self.requests = steps, 0

    def stop_listening(self):
        with suppress(OSError):
            self._listener.shutdown(socket.SHUT_RDWR)

    def _serve(self):
        with suppress(OSError):
            while True:
                connection, address = self._listener.accept()
                with connection:
                    connection.settimeout(20)
                    self._handler(connection, address, self)

    def __enter__(self):
        if self.steps == (DOWN,):
            self.stop_listening()
        self._thread = threading.Thread(target=self._serve, daemon=True)
        self._thread.start()
        return self

    def __exit__(self, *exc_info):
        self.stop_listening()
        self._thread.join(20)
        self._listener.close()


def error_from(fn, *args, **kwargs):
    try:
        fn(*args, **kwargs)
    except Exception as error:
        return error
    raise AssertionError("that should have failed")


def verdict(error):
    return {(0, 0): "permanent", (1, 0): "transient", (1, 1): "safe"}[
        is_transient(error), is_safe_to_repeat(error)
    ]


def judged(error):
    """Give the verdict, and say if the error is throttling."""
    return verdict(error) + (", throttled" if is_throttled(error) else "")
