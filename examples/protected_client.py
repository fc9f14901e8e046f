"""A client that obeys Retry-After, never repeats an order, and leaks no connection."""

import collections

import anyio
import httpx
import servers

from anyretry import CircuitBreaker, CircuitOpen, PerKey, Policy
from anyretry.http import protect


# -- recipe
def shop_client(url):
    per_host = PerKey(lambda request: request.url.host, lambda host: CircuitBreaker())
    policy = Policy(attempts=4, base_delay=0.05, max_time=30, guards=[per_host])
    pool = httpx.Limits(max_connections=1)
    return protect(httpx.AsyncClient(base_url=url, limits=pool, trust_env=False), policy)


# -- end


class Backend(servers.Handler):
    seen = collections.Counter()  # noqa: RUF012

    def do_GET(self):
        self.seen[self.path] += 1
        match self.path, self.seen[self.path]:
            case "/prices" | "/orders/busy", 1:
                self.reply(429, Retry_After=1)
            case ("/file", 1 | 2) | ("/broken", _):
                self.reply(503, b"Try later")
            case "/orders/lost", _:
                self.close_connection = True  # The order is taken, but the reply is lost.
            case _:
                self.reply(200, b"ok")

    do_POST = do_GET


async def main(url):
    # With a pool of one, a single leaked connection would stop the next request.
    async with shop_client(url) as client:
        start = anyio.current_time()
        await client.get("/prices")
        print(f"  waited {(waited := anyio.current_time() - start):.2f} s, as the server asked")
        assert waited >= 1

        async with client.stream("GET", "/file") as response:
            assert await response.aread() == b"ok"
        assert (await client.post("/orders/busy")).text == "ok"
        try:
            await client.post("/orders/lost")
        except httpx.RemoteProtocolError:
            print("  an order may have arrived, so it was not sent again")
        assert Backend.seen == {"/prices": 2, "/file": 3, "/orders/busy": 2, "/orders/lost": 1}

        for _ in range(20):
            try:
                assert (await client.get("/broken")).status_code == 503
            except CircuitOpen:
                print(f"  the circuit opened after {Backend.seen['/broken']} more failures")
                return
        raise AssertionError("the circuit never opened")


if __name__ == "__main__":
    with servers.http(Backend) as url:
        for backend in "asyncio", "trio":
            print(backend)
            Backend.seen.clear()
            anyio.run(main, url, backend=backend)
