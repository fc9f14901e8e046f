"""httpx over HTTP/2, where many requests share one connection."""

import socketserver
import threading
from contextlib import suppress

import h2.config
import h2.connection
import h2.events
import pytest
from h2.errors import ErrorCodes

from tests.http.clients import HTTPX, only
from tests.http.conftest import tls_for


class Http2(socketserver.BaseRequestHandler):
    """Answers each request with the next of the server's steps."""

    def handle(self):
        self.server.connections += 1
        self.h2 = h2.connection.H2Connection(h2.config.H2Configuration(client_side=False))
        self.h2.initiate_connection()
        with suppress(OSError), self.server.tls.wrap_socket(self.request, True) as socket:
            while data := socket.recv(2**16):
                for event in self.h2.receive_data(data):
                    self.hear(event)
                socket.sendall(self.h2.data_to_send())

    def hear(self, event):
        if isinstance(event, h2.events.RequestReceived):
            self.server.bodies.append(b"")
        elif isinstance(event, h2.events.DataReceived):
            self.server.bodies[-1] += event.data
        elif isinstance(event, h2.events.StreamEnded):
            self.answer(event.stream_id, self.server.steps.pop(0))

    def answer(self, stream, step):
        if step == "goaway":
            return self.h2.close_connection(ErrorCodes.INTERNAL_ERROR, last_stream_id=stream)
        if step != "reset":
            status = {"cut": 200, "endless": 503}.get(step, step)
            self.h2.send_headers(stream, [(":status", str(status))])
            self.h2.send_data(stream, str(step).encode(), end_stream=isinstance(step, int))
        if step in ("reset", "cut"):
            self.h2.reset_stream(stream, ErrorCodes.INTERNAL_ERROR)


@pytest.fixture
def http2(trust):
    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), Http2) as server:
        server.daemon_threads, server.connections, server.bodies = True, 0, []
        server.url = f"https://127.0.0.1:{server.server_address[1]}/"
        server.tls = tls_for(trust.authority)
        server.tls.set_alpn_protocols(["h2"])
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


@only(HTTPX)
async def test_statuses_resets_and_a_goaway_are_retried(protected, http2):
    http2.steps = [503, "reset", "cut", "goaway", 200]
    sent = await protected(client={"http2": True}, attempts=5).put(http2.url, body=b"a")
    assert (sent.body, sent.response.http_version) == (b"200", "HTTP/2")
    assert (http2.bodies, http2.connections) == ([b"a"] * 5, 2)


@only(HTTPX)
async def test_a_write_whose_stream_was_reset_is_sent_once(protected, http2):
    http, http2.steps = protected(client={"http2": True}), [429, "reset", 200]
    with pytest.raises(http.failure):
        await http.post(http2.url, body=b"order")
    assert http2.bodies == [b"order"] * 2


@only(HTTPX)
async def test_a_dropped_stream_is_not_drained(protected, http2):
    http2.steps = ["endless", "endless", 200]
    async with protected(client={"http2": True}).stream(http2.url) as (status, chunks):
        assert (status, [chunk async for chunk in chunks]) == (200, [b"200"])
