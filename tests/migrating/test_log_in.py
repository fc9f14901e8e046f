"""The policy and the clients of docs/rules.md, against a real server."""

import re
import threading
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import anyio
import httpx
import pytest

from tests.migrating.server import serving
from tests.support.processes import ROOT

PAGE = {"__name__": "page"}
SOURCE = (ROOT / "docs" / "rules.md").read_text()
exec("\n".join(re.findall(r"```python\n(.*?)```", SOURCE, re.DOTALL)), PAGE)

OPTIONS = {"trust_env": False, "verify": False, "timeout": 60}


def get_all(runtime, url, paths):
    """Get these paths at once, through one client. Give each one's text, or its last status."""
    results = {}

    def get(client, path):
        try:
            results[path] = client.get(path)
        except httpx.HTTPStatusError as error:
            results[path] = error.response.status_code

    async def async_get(client, path):
        try:
            results[path] = await client.get(path)
        except httpx.HTTPStatusError as error:
            results[path] = error.response.status_code

    async def in_tasks():
        async with httpx.AsyncClient(base_url=url, **OPTIONS) as http:
            client = PAGE["AsyncClient"](http)
            async with anyio.create_task_group() as tasks:
                for path in paths:
                    tasks.start_soon(async_get, client, path)

    if runtime.is_async:
        runtime.run(in_tasks)
    else:
        with httpx.Client(base_url=url, **OPTIONS) as http, ThreadPoolExecutor(len(paths)) as pool:
            list(pool.map(partial(get, PAGE["Client"](http)), paths))
    return [results[path] for path in paths]


@pytest.mark.parametrize("has_straggler", [False, True])
def test_five_callers_who_all_get_a_401_cause_one_login(runtime, has_straggler):
    logins, refused = [], []
    all_refused, one_served = threading.Barrier(5, timeout=60), threading.Event()

    def answer(request):
        if request.path == "/login":
            logins.append(f"token {len(logins)}")
            return 200, {}, logins[-1]
        if request.headers["Authorization"] in logins[-1:]:
            one_served.set()
            return 200, {}, "data"
        refused.append(request.path)
        all_refused.wait()
        if has_straggler and request.path == "/0":
            one_served.wait(60)
        return 401, {}, ""

    with serving(answer) as url:
        assert get_all(runtime, url, [f"/{n}" for n in range(5)]) == ["data"] * 5
    assert (len(refused), len(logins)) == (5, 1)


@pytest.mark.parametrize(
    ("status", "sleeps"),
    [
        (429, [1, 2, 4, 8, 16, 32, 60, 60, 60]),
        *[(status, [0.1, 0.2]) for status in (500, 502, 503, 504)],
        (401, [0]),
        (404, []),
    ],
)
def test_one_policy_gives_each_status_its_own_tries(runtime, retry_clock, status, sleeps):
    paths = []

    def answer(request):
        paths.append(request.path)
        return (200, {}, "token") if request.path == "/login" else (status, {}, "")

    with serving(answer) as url:
        assert get_all(runtime, url, ["/"]) == [status]
    assert retry_clock.sleeps == sleeps
    assert (paths.count("/"), paths.count("/login")) == (len(sleeps) + 1, status == 401)
