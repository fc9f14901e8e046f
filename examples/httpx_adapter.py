"""An httpx adapter that obeys Retry-After, never repeats an order, and leaks no connection."""

import collections

import anyio
import httpx
import servers

from anyretry import Policy, is_transient_response, retrying

# -- recipe
HTTP = Policy(attempts=4, base_delay=0.05)


class Shop:
    def __init__(self, client: httpx.AsyncClient):
        self.client = client

    @retrying(HTTP)
    async def prices(self):
        return (await self.client.get("/prices")).raise_for_status().json()

    @retrying(HTTP)
    async def order(self, path):
        return (await self.client.post(path)).raise_for_status().json()

    @retrying(HTTP, retry_on_result=is_transient_response)
    async def download(self):
        """Give a streaming response, for the caller to read and close."""
        return await self.client.send(self.client.build_request("GET", "/file"), stream=True)


# -- end


class Backend(servers.Handler):
    seen = collections.Counter()  # noqa: RUF012

    def do_GET(self):
        self.seen[self.path] += 1
        match self.path, self.seen[self.path]:
            case "/prices" | "/orders/busy", 1:
                self.reply(429, Retry_After=1)
            case "/file", 1 | 2 | 3:
                self.reply(503, b"Try later")
            case "/orders/lost", _:
                self.close_connection = True  # The order is taken, but the reply is lost.
            case _:
                self.reply(200, b'"ok"')

    do_POST = do_GET


async def main(url):
    # With a pool of one, a single leaked connection would stop the next request.
    limits = httpx.Limits(max_connections=1)
    async with httpx.AsyncClient(base_url=url, limits=limits, trust_env=False) as client:
        shop, start = Shop(client), anyio.current_time()
        await shop.prices()
        print(f"  waited {(waited := anyio.current_time() - start):.2f} s, as the server asked")
        assert waited >= 1

        assert await (await shop.download()).aread() == b'"ok"'
        assert await shop.order("/orders/busy") == "ok"
        try:
            await shop.order("/orders/lost")
        except httpx.RemoteProtocolError:
            print("  an order may have arrived, so it was not sent again")
    assert Backend.seen == {"/prices": 2, "/file": 4, "/orders/busy": 2, "/orders/lost": 1}


if __name__ == "__main__":
    with servers.http(Backend) as url:
        for backend in "asyncio", "trio":
            print(backend)
            Backend.seen.clear()
            anyio.run(main, url, backend=backend)
