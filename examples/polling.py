"""Waiting for a job to finish, without "pending" being taken for a failure of the backend."""

import json

import httpx
import servers

from anyretry import CircuitBreaker, Policy, retrying, scope, time_left
from anyretry.testing import virtual_time

client = httpx.Client(trust_env=False, timeout=30)

# -- recipe
breaker = CircuitBreaker(min_calls=5)


@retrying(guards=[breaker])
def fetch_job(url):
    return client.get(url).raise_for_status().json()


def is_pending(job):
    return job["state"] == "pending"


# No guards, and no errors: those are the business of `fetch_job`.
POLL = Policy(
    retry_on=(),
    retry_on_result=is_pending,
    attempts=None,
    max_time="10m",
    min_delay=1,
    max_delay=15,
)


def wait_for_job(url):
    with scope(shield=True, max_time=time_left()):  # Keeps a deadline, but not `total_retries`.
        job = POLL.call(fetch_job, url)
    if is_pending(job):  # When time is up, the last result is returned.
        raise RuntimeError("the job is still pending")
    return job


# -- end

replies = []


class Jobs(servers.Handler):
    def do_GET(self):
        state = replies.pop(0) if replies else "pending"
        self.reply(503 if state == "down" else 200, json.dumps({"state": state}).encode())


def main():
    with servers.http(Jobs) as url, client, virtual_time() as clock:
        replies[:] = ["pending"] * 10 + ["down"] + ["pending"] * 10 + ["done"]
        with scope(total_retries=2):
            assert wait_for_job(url) == {"state": "done"}
        assert breaker.state == "closed"
        print(f"Twenty polls and a 503 took {clock.now():.0f} s, and the circuit stayed closed")

        start = clock.now()
        try:
            with scope(max_time=60):
                wait_for_job(url)
        except RuntimeError as error:
            print(f"Under a deadline of 60 s, after {clock.now() - start:.0f} s: {error}")
        else:
            raise AssertionError("a job that is pending was taken for done")
        assert 45 <= clock.now() - start <= 60

        POLL.replace(guards=[careless := CircuitBreaker(min_calls=5)], attempts=5).call(
            fetch_job, url
        )
        assert careless.state == "open"
        print("A breaker on the polling policy itself opened, on a healthy backend")


if __name__ == "__main__":
    main()
