"""A service that an operator can configure and watch, and a rehearsal of its backend's outage."""

import tomllib
from pathlib import Path

import httpx
import servers
from fastapi import FastAPI, Response
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from prometheus_client.parser import text_string_to_metric_families
from request_limits import PLAIN, RequestLimits, serving

import anyretry.prometheus
from anyretry import AttemptTimeout, Policy, Rejected, retrying
from anyretry.testing import inject, virtual_time

# -- recipe
with Path(__file__).with_suffix(".toml").open("rb") as file:
    PRICES = Policy.from_mapping(tomllib.load(file)["prices"])
anyretry.prometheus.instrument()


def make_app(backend):
    app = FastAPI()
    app.add_middleware(RequestLimits, max_time="10s", total_retries=2)
    for error, status in (Rejected, 503), (httpx.HTTPError, 502), (AttemptTimeout, 504):
        app.add_exception_handler(error, lambda *_, status=status: Response(status_code=status))

    @app.get("/prices")
    @retrying(PRICES)
    async def prices():
        async with httpx.AsyncClient(**PLAIN) as client:
            return (await client.get(backend)).raise_for_status().json()

    @app.get("/metrics")
    def metrics():
        return Response(generate_latest(), media_type=CONTENT_TYPE_LATEST)

    @app.get("/health")
    def health():
        guards = anyretry.snapshot()
        is_well = all(guard.get("state", "closed") == "closed" for guard in guards)
        return {"status": "ok" if is_well else "degraded", "guards": guards}

    return app


# -- end

hits = []


class Backend(servers.Handler):
    def do_GET(self):
        hits.append(self.path)
        self.reply(200, b'{"apple": 3}')


def scrape(client, metric, **labels):
    families = text_string_to_metric_families(client.get("/metrics").text)
    samples = [sample for family in families for sample in family.samples if sample.name == metric]
    return sum(sample.value for sample in samples if labels.items() <= sample.labels.items())


def rehearse(client, clock):
    with inject("prices", error=httpx.ConnectError, times=1) as faults:
        assert client.get("/prices").json() == {"apple": 3}
    assert faults.count == scrape(client, "anyretry_events_total", anyretry_event_kind="retry") == 1
    assert client.get("/health").json()["status"] == "ok"
    print("A blip: the caller got its answer, and /metrics counted one retry")

    with inject("prices", error=httpx.ConnectError) as faults:
        statuses = [client.get("/prices").status_code for _ in range(10)]
    health = client.get("/health").json()
    print(f"An outage: ten requests made {faults.count} attempts, and got {statuses}")
    print(f"  /health said {health}")
    assert (statuses, faults.count, len(hits)) == ([502] * 2 + [503] * 8, 4, 1)
    assert health["status"] == "degraded"
    assert {"kind": "breaker", "name": "prices", "state": "open"} in health["guards"]
    assert scrape(client, "anyretry_guard_state", anyretry_state="open") == 1

    clock.advance("30s")
    assert client.get("/prices").status_code == 200
    assert client.get("/health").json()["status"] == "ok"
    assert scrape(client, "anyretry_guard_state", anyretry_state="open") == 0
    print("Thirty seconds on, a probe succeeded, and the circuit closed")


def main():
    with (
        servers.http(Backend) as backend,
        serving(make_app(backend)) as url,
        httpx.Client(base_url=url, timeout=30, **PLAIN) as client,
        virtual_time() as clock,
    ):
        rehearse(client, clock)


if __name__ == "__main__":
    main()
