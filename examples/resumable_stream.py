"""100,000 rows over HTTP, cut at random points, and delivered exactly once."""

import gc
import json
import random
import tracemalloc

import anyio
import httpx
import servers

from anyretry import Policy, retrying

ROWS = 100_000
STREAMS = Policy(attempts=5, base_delay=0.01)


# -- recipe
def after_last(row):
    return {"after": row["id"]}


@retrying(STREAMS, resume=after_last)
def rows(client, after=0):
    with client.stream("GET", "/rows", params={"after": after}) as response:
        for line in response.raise_for_status().iter_lines():
            yield json.loads(line)


# -- end


@retrying(STREAMS, resume=after_last)
async def async_rows(client, after=0):
    async with client.stream("GET", "/rows", params={"after": after}) as response:
        async for line in response.raise_for_status().aiter_lines():
            yield json.loads(line)


class Backend(servers.Handler):
    rng, cuts = random.Random(1), 0

    def do_GET(self):
        first = int(self.path.partition("=")[2]) + 1
        self.send_response_only(200)
        self.send_header("Transfer-Encoding", "chunked")
        self.end_headers()
        for start in range(first, ROWS + 1, 100):
            ids = range(start, min(start + 100, ROWS + 1))
            data = b"".join(b'{"id": %d}\n' % n for n in ids)
            chunk = b"%x\r\n%b\r\n" % (len(data), data)
            if self.rng.random() < 0.03:
                self.wfile.write(chunk[: self.rng.randrange(len(chunk))])  # Mid-row, most likely.
                self.close_connection = True
                Backend.cuts += 1
                return
            self.wfile.write(chunk)
        self.wfile.write(b"0\r\n\r\n")


class Audit:
    """Checks the order of the rows, and watches memory."""

    def __init__(self, name):
        self.name, self.count, self.memory = name, 0, []
        Backend.cuts = 0

    def see(self, row):
        self.count += 1
        assert row["id"] == self.count
        if self.count % 10_000 == 0:
            gc.collect()
            self.memory.append(tracemalloc.get_traced_memory()[0] // 1000)

    def finish(self):
        print(f"{self.name}: {self.count} rows through {Backend.cuts} cuts; kB: {self.memory}")
        assert self.count == ROWS
        assert Backend.cuts > 10
        assert max(self.memory) - min(self.memory) < 1000


async def read_async(url, audit):
    async with httpx.AsyncClient(base_url=url, trust_env=False) as client:
        async for row in async_rows(client):
            audit.see(row)
    audit.finish()


def main():
    with servers.http(Backend) as url:
        tracemalloc.start()
        audit = Audit("sync")
        with httpx.Client(base_url=url, trust_env=False) as client:
            for row in rows(client):
                audit.see(row)
        audit.finish()
        for backend in "asyncio", "trio":
            anyio.run(read_async, url, Audit(backend), backend=backend)


if __name__ == "__main__":
    main()
