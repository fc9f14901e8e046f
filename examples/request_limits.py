"""A service with three retrying layers, which still treats each request as one."""

import threading
import time
from contextlib import contextmanager, suppress

import anyio
import httpx
import servers
import uvicorn
from fastapi import FastAPI, Response

from anyretry import Aborted, CancelToken, Policy, retrying, scope, time_left


# -- recipe
class RequestLimits:
    """ASGI middleware: a deadline, an allowance of retries, and a cancel if the client hangs up."""

    def __init__(self, app, max_time, total_retries):
        self.app = app
        self.limits = {"max_time": max_time, "total_retries": total_retries}

    async def __call__(self, request, receive, send):
        if request["type"] != "http":
            return await self.app(request, receive, send)
        hung_up, answered = CancelToken(), False
        forward, messages = anyio.create_memory_object_stream(1)

        async def listen():
            while (message := await receive())["type"] != "http.disconnect":
                await forward.send(message)
            if not answered:  # A finished request looks the same, and may have background tasks.
                hung_up.cancel("the client hung up")
            while True:
                await forward.send(message)

        async def reply(message):
            nonlocal answered
            answered = message["type"] == "http.response.body" and not message.get("more_body")
            await send(message)

        async with forward, messages, anyio.create_task_group() as tasks:
            tasks.start_soon(listen)
            with suppress(Aborted), scope(cancel=hung_up, **self.limits):
                await self.app(request, messages.receive, reply)
            tasks.cancel_scope.cancel()


# -- end

DEADLINE = 2
hits = []


class DeadBackend(servers.Handler):
    def do_GET(self):
        hits.append(self.path)
        if self.path == "/hung":
            self.rfile.read(1)
        else:
            self.reply(503, Retry_After=1 if self.path == "/busy" else 0)


def make_app(backend):
    layer = retrying(Policy(base_delay=0.01))
    app = FastAPI()
    # A little of the deadline is kept back, to answer in.
    app.add_middleware(RequestLimits, max_time=DEADLINE - 0.25, total_retries=2)
    app.add_exception_handler(httpx.HTTPError, lambda request, error: Response(status_code=502))

    @layer
    def client(fault):
        httpx.get(f"{backend}/{fault}", timeout=time_left(), **PLAIN).raise_for_status()

    @layer
    def repository(fault):
        client(fault)

    @app.get("/def/{fault}")
    @layer
    def endpoint(fault: str):
        repository(fault)

    @layer
    async def async_client(fault):
        async with httpx.AsyncClient(timeout=time_left(), **PLAIN) as http:
            (await http.get(f"{backend}/{fault}")).raise_for_status()

    @layer
    async def async_repository(fault):
        await async_client(fault)

    @app.get("/async-def/{fault}")
    @layer
    async def async_endpoint(fault: str):
        await async_repository(fault)

    return app


PLAIN = {"trust_env": False, "verify": httpx.create_ssl_context()}


@contextmanager
def serving(app):
    port = servers.free_port()
    server = uvicorn.Server(uvicorn.Config(app, port=port, log_level="critical", ws="none"))
    (thread := threading.Thread(target=server.run)).start()
    try:
        servers.wait_until(lambda: server.started)
        yield f"http://127.0.0.1:{port}"
    finally:
        server.should_exit = True
        thread.join()


def main():
    with servers.http(DeadBackend) as backend, serving(make_app(backend)) as url:
        for style in "def", "async-def":
            hits.clear()
            assert httpx.get(f"{url}/{style}/dead", **PLAIN).status_code == 502
            print(f"{style}: three layers of three attempts made {len(hits)} backend calls")
            assert len(hits) == 3

            hits.clear()
            with suppress(httpx.ReadTimeout):
                httpx.get(f"{url}/{style}/busy", timeout=0.4, **PLAIN)
            time.sleep(1)  # Past the time at which the retry was due.
            print(f"{style}: after the client hung up, there were {len(hits) - 1} retries")
            assert len(hits) == 1

            hits.clear()
            response = httpx.get(f"{url}/{style}/hung", **PLAIN)
            took = response.elapsed.total_seconds()
            print(f"{style}: with a deadline of {DEADLINE} s, answered in {took:.2f} s")
            assert (response.status_code, len(hits)) == (502, 1)


if __name__ == "__main__":
    main()
