"""One policy for sync and async methods, against a flaky server. Needs only anyretry."""

import asyncio
import importlib.util
import itertools
import threading
import time
import urllib.request
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import anyio

from anyretry import Aborted, CancelToken, Policy, retrying


def report(event):
    if event.kind == "retry":
        print(f"  attempt {event.attempt}: {event.error!r}; retrying in {event.delay:.2f} s")
    elif event.kind == "gave_up":
        print(f"  gave up: {event.reason}")


API = Policy(attempts=5, base_delay=0.05, on_event=report)
urlopen = urllib.request.build_opener(urllib.request.ProxyHandler({})).open  # Past any proxy.


class StatusError(Exception):
    def __init__(self, status):
        super().__init__(status)
        self.status = status  # Which is all that anyretry needs to judge it.


class Greetings:
    def __init__(self, port):
        self.port = port

    @retrying(API)
    def get(self, name):
        with urlopen(f"http://127.0.0.1:{self.port}/{name}", timeout=5) as response:
            return response.read().decode()

    @retrying(API)
    def post(self, name):
        urlopen(f"http://127.0.0.1:{self.port}/{name}", data=b"", timeout=5).close()

    @retrying(API)
    async def fetch(self, name):
        async with await anyio.connect_tcp("127.0.0.1", self.port) as stream:
            await stream.send(f"GET /{name} HTTP/1.0\r\n\r\n".encode())
            reply = b"".join([chunk async for chunk in stream]).decode()
        if not reply:
            raise ConnectionResetError("the server hung up")
        if (status := int(reply.split()[1])) != 200:
            raise StatusError(status)
        return reply.partition("\r\n\r\n")[2]


class FlakyHandler(BaseHTTPRequestHandler):
    """Hangs up, then answers 503, then works; and so on round."""

    statuses = itertools.cycle([None, 503, 200])

    def do_GET(self):
        if status := next(self.statuses):
            self.send_response_only(status)
            self.end_headers()
        if status == 200:
            self.wfile.write(f"Hello, {self.path[1:]}!".encode())

    def do_POST(self):
        print("  the server took it, and hung up")


def cancel_a_long_backoff():
    token = CancelToken()

    @retrying(API, base_delay=60, max_delay=60, jitter="none", cancel=token)
    def connect():
        raise ConnectionRefusedError

    threading.Timer(0.2, token.cancel, ["shutting down"]).start()
    start = time.monotonic()
    try:
        connect()
    except Aborted as error:
        print(f"  {error}, after {time.monotonic() - start:.1f} s")


def main():
    with ThreadingHTTPServer(("127.0.0.1", 0), FlakyHandler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        greetings = Greetings(server.server_port)

        print("In a thread:")
        print(" ", greetings.get("thread"))
        print("On asyncio:")
        print(" ", asyncio.run(greetings.fetch("asyncio")))
        if importlib.util.find_spec("trio"):
            print("On trio:")
            print(" ", anyio.run(greetings.fetch, "trio", backend="trio"))
        print("A POST whose reply is lost is not sent again:")
        with suppress(ConnectionError):
            greetings.post("order")
        server.shutdown()

    print("Cancelling a long backoff:")
    cancel_a_long_backoff()


if __name__ == "__main__":
    main()
