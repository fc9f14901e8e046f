"""Hedging, against a server on which one reply in twenty is slow."""

import itertools
import statistics
import time

import anyio
import servers

from anyretry import Hedge

CALLS, CLIENTS = 600, 4


class Backend(servers.Handler):
    numbers, requests = itertools.count(1), 0

    def do_GET(self):
        Backend.requests = number = next(self.numbers)
        time.sleep(0.75 if number % 20 == 0 else 0.005)
        self.reply(200)


async def read(port):
    async with await anyio.connect_tcp("127.0.0.1", port) as stream:
        await stream.send(b"GET / HTTP/1.0\r\n\r\n")
        return await stream.receive()


async def measure(fn, port):
    latencies, before = [], Backend.requests

    async def client():
        for _ in range(CALLS // CLIENTS):
            start = anyio.current_time()
            await fn(port)
            latencies.append(anyio.current_time() - start)

    async with anyio.create_task_group() as clients:
        for _ in range(CLIENTS):
            clients.start_soon(client)
    return statistics.quantiles(latencies, n=100)[98], Backend.requests - before


def main():
    with servers.http(Backend) as url:
        port = int(url.rpartition(":")[2])
        plain_p99, plain_requests = anyio.run(measure, read, port)
        p99, requests = anyio.run(measure, Hedge(after=0.05)(read), port)
    print(f"plain:  p99 {plain_p99 * 1000:.0f} ms, {plain_requests} requests")
    print(f"hedged: p99 {p99 * 1000:.0f} ms, {requests} requests")
    print(f"{plain_p99 / p99:.1f} times lower, for {requests / plain_requests - 1:.1%} more")
    assert plain_requests < requests <= 1.1 * plain_requests


if __name__ == "__main__":
    main()
