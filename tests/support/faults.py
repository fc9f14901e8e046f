"""A loopback server that goes wrong in whichever way the first word of the path asks."""

import json
import socket
import ssl
import struct
import threading
from contextlib import ExitStack, contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import trustme

from anyretry import is_safe_to_repeat, is_transient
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
        data = json.dumps(body).encode()
        self.send_response(status)
        for name, value in (headers | {"Content-Type": "application/json"}).items():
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
