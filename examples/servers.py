"""Throwaway HTTP, PostgreSQL and Redis servers on loopback, for the examples and the tests."""

import glob
import os
import shutil
import signal
import socket
import subprocess
import tempfile
import threading
import time
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def wait_until(condition, seconds=20):
    """Poll until `condition()` is true, and return how long that took."""
    start = time.monotonic()
    while not condition():
        if time.monotonic() - start > seconds:
            raise TimeoutError(f"still waiting after {seconds} s")
        time.sleep(0.005)
    return time.monotonic() - start


def is_listening(port):
    with suppress(OSError), socket.create_connection(("127.0.0.1", port), timeout=1):
        return True
    return False


def find(program):
    """Find a program on PATH, or where Debian keeps PostgreSQL's."""
    debian = glob.glob(f"/usr/lib/postgresql/*/bin/{program}")
    return shutil.which(program) or max(debian, default=None)


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def reply(self, status, body=b"", **headers):
        self.send_response_only(status)
        for name, value in (headers | {"Content_Length": len(body)}).items():
            self.send_header(name.replace("_", "-"), str(value))
        self.end_headers()
        self.wfile.write(body)

    def handle(self):
        with suppress(ConnectionError):  # Clients here hang up on purpose.
            super().handle()


@contextmanager
def http(handler):
    """Run a server, and give its URL."""
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        server.socket.listen(128)
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


class Redis:
    def __init__(self, *options):
        self.port = free_port()
        self.url = f"redis://127.0.0.1:{self.port}"
        self._command = ["redis-server", *options, "--save", ""]  # A config file must come first.
        self._command += ["--bind", "127.0.0.1", "--port", str(self.port)]

    def start(self):
        self.process = subprocess.Popen(self._command, cwd=self._home, stdout=subprocess.DEVNULL)
        wait_until(lambda: is_listening(self.port))

    def kill(self):
        self.process.kill()
        self.process.wait()

    def __enter__(self):
        self._home = tempfile.mkdtemp()
        self.start()
        return self

    def __exit__(self, *exc_info):
        self.kill()
        shutil.rmtree(self._home)


@contextmanager
def postgres():
    """Run a server, and give its URL."""
    programs, port = Path(find("initdb")).resolve().parent, free_port()
    with tempfile.TemporaryDirectory() as home:
        place = {"cwd": home}
        if os.geteuid() == 0:  # PostgreSQL refuses to run as root.
            place["user"] = "nobody"
            shutil.chown(home, "nobody")
        Path(home, "password").write_text("example")
        create = "-D data -U example -A password --pwfile=password --no-sync --no-locale -E UTF8"
        subprocess.run(
            [programs / "initdb", *create.split()], check=True, capture_output=True, **place
        )
        serve = f"-D data -h 127.0.0.1 -p {port} -k {home} -F -c deadlock_timeout=20ms"
        ready = [programs / "pg_isready", "-q", "-h", "127.0.0.1", "-p", str(port)]
        with subprocess.Popen(
            [programs / "postgres", *serve.split()], stderr=subprocess.DEVNULL, **place
        ) as server:
            try:
                wait_until(lambda: subprocess.run(ready).returncode == 0)
                yield f"postgresql://example:example@127.0.0.1:{port}/postgres"
            finally:
                server.send_signal(signal.SIGQUIT)
