"""An HTTP server that notes each request, fails the first as its path asks, and then works."""

import itertools
import socket
import struct
from contextlib import ExitStack, contextmanager, suppress

from examples import servers

BODY = b"0123456789" * 50


class Backend:
    def __init__(self):
        self._tests = itertools.count()
        self._requests, self.stalled = {}, []
        self.forget()

    def forget(self):
        """Start a new record, which a late request from an earlier test cannot reach."""
        self._test = str(next(self._tests))
        self.requests = self._requests[self._test] = []

    def hang_up(self):
        while self.stalled:
            with suppress(OSError):
                self.stalled.pop().shutdown(socket.SHUT_RDWR)

    def url(self, fault):
        if fault == "refused":
            return f"http://127.0.0.1:{servers.free_port()}/"
        if fault == "handshake":
            return f"https://127.0.0.1:{self.mute_port}/"
        return f"{self.address}/{self._test}/{fault}"


class Handler(servers.Handler):
    def do_GET(self):
        _, test, fault = self.path.split("/")[:3]
        requests = self.backend._requests[test]
        requests.append((self.command, self.read_body()))
        self.close_connection = True
        hop, _, then = fault.partition("-")
        if then:
            target = self.backend.url(then) if then == "refused" else f"/{test}/{then}.2"
            return self.reply(int(hop), Location=target, Connection="close")
        fault, _, turn = fault.partition(".")
        if len(requests) != int(turn or 1):
            self.reply(200, BODY, Connection="close")
        elif fault.isdigit():
            self.reply(int(fault), b"{}", Connection="close")
        elif fault == "reset":
            self.connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
            self.connection.close()
        elif fault in ("cut", "trickle"):
            self.wfile.write(b"HTTP/1.1 200 OK\r\nContent-Length: 500\r\n\r\n" + BODY[:100])
        if fault in ("stall", "trickle"):
            self.backend.stalled.append(self.connection)
            self.rfile.read(1)  # Until the client hangs up.

    do_POST = do_PATCH = do_PUT = do_DELETE = do_GET

    def read_body(self):
        if self.headers["Transfer-Encoding"] != "chunked":
            return self.rfile.read(int(self.headers["Content-Length"] or 0))
        body = b""
        while size := int(self.rfile.readline() or b"0", 16):
            body += self.rfile.read(size + 2)[:-2]
        self.rfile.readline()
        return body


@contextmanager
def running_backend():
    backend = Backend()
    with ExitStack() as stack:
        handler = type("Handler", (Handler,), {"backend": backend})
        backend.address = stack.enter_context(servers.http(handler))
        # It accepts nobody, so a TLS client waits for its greeting for ever.
        mute = stack.enter_context(socket.create_server(("127.0.0.1", 0), backlog=256))
        backend.mute_port = mute.getsockname()[1]
        yield backend
