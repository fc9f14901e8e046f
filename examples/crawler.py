"""A crawler that is polite to each host, and gives up on one that is down."""

import asyncio
import logging
import time
from collections import Counter, defaultdict
from contextlib import ExitStack
from urllib.parse import urlsplit

import httpx
import servers

from anyretry import Bulkhead, CircuitBreaker, PerKey, Policy, RateLimit, Timeout, retrying

# -- recipe
per_host = PerKey(
    key=lambda client, url: urlsplit(url).netloc,
    build=lambda host: [CircuitBreaker(min_calls=5, open_for="5m"), RateLimit(10)],
)
CRAWL = Policy(guards=[per_host, Bulkhead(50, max_wait=None), Timeout("30s")])


@retrying(CRAWL)
async def fetch(client, url):
    response = await client.get(url)
    return response.raise_for_status().text


async def crawl(urls):
    async with httpx.AsyncClient() as client:
        return await asyncio.gather(*[fetch(client, url) for url in urls], return_exceptions=True)


# -- end

PAGES = 20
visits = defaultdict(list)


def site(name, status):
    class Site(servers.Handler):
        def do_GET(self):
            visits[name].append(time.monotonic())
            self.reply(status, b"A page")

    return servers.http(Site)


def main():
    logging.disable(logging.WARNING)
    with ExitStack() as stack:
        sites = {"news": 200, "shop": 200, "broken": 503}
        urls = {name: stack.enter_context(site(name, status)) for name, status in sites.items()}
        start = time.monotonic()
        results = asyncio.run(crawl(f"{url}/{n}" for url in urls.values() for n in range(PAGES)))
    for index, name in enumerate(sites):
        mine = results[index * PAGES : (index + 1) * PAGES]
        ends = Counter("fetched" if page == "A page" else type(page).__name__ for page in mine)
        seconds = visits[name][-1] - start
        print(f"{name}: {len(visits[name])} requests in {seconds:.1f} s; {dict(ends)}")
    assert results[: 2 * PAGES] == ["A page"] * 2 * PAGES
    assert min(visits["news"][-1], visits["shop"][-1]) - start > (PAGES - 2) / 10
    assert len(visits["broken"]) <= PAGES


if __name__ == "__main__":
    main()
