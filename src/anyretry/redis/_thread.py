"""The thread that connects to Redis, polls it, and notices when it fails.

Callers leave a request and wait on its latch, so threads, asyncio and trio are served alike, no
event loop is blocked, and a crowd of requests shares one round trip.
"""

import threading
import time
from queue import Empty, SimpleQueue
from typing import Any
from weakref import WeakKeyDictionary

from anyretry._events.event import error_type
from anyretry._events.log import logger
from anyretry._guards.store import Replica
from anyretry._waiting.forks import repair_after_fork
from anyretry._waiting.latch import Latch
from anyretry.redis import _layout as layout
from anyretry.redis._connections import Connections
from anyretry.redis._layout import Script

_LARGEST_BATCH = 500
_MOST_SWAPS = 20
_NEAR = 0.005
_TIME_TO_STOP = 1.0


class Request:
    """A script to run, or a replica to bring up to date, which must live until it has been."""

    __slots__ = ("done", "reply", "subject")

    def __init__(self, subject: Script | Replica) -> None:
        self.subject = subject
        self.reply: Any = None
        self.done = Latch()


class StoreThread:
    def __init__(self, options: dict[str, Any], address: str, poll_every: float) -> None:
        self._options, self._address, self._poll_every = options, address, poll_every
        self._replicas: WeakKeyDictionary[Replica, str] = WeakKeyDictionary()
        self._closed = False
        self._after_fork()
        repair_after_fork(self)

    def _after_fork(self) -> None:
        self.online = not self._closed
        self._lock = threading.RLock()
        self.connections = Connections(self._options)
        self._requests: SimpleQueue[Request | None] = SimpleQueue()
        self._failed: dict[str, Script] = {}  # Tried again, to learn when an outage is over.
        self._thread: threading.Thread | None = None
        if self._replicas:
            self._start()

    def follow(self, key: str, replica: Replica) -> None:
        with self._lock:
            self._replicas[replica] = key

    def submit(self, subject: Script | Replica) -> Request:
        request = Request(subject)
        if self._thread is None:
            self._start()
        if self.online:
            self._requests.put(request)
        else:
            request.done.set()
        return request

    def report_outage(self, cause: str) -> None:
        with self._lock:
            is_news, self.online = self.online, False
        if is_news:
            logger.warning(
                "Redis at %s failed (%s); guards go on under local state", self._address, cause
            )

    def close(self) -> None:
        with self._lock:
            self._closed, self.online = True, False
        self._requests.put(None)
        if self._thread and self._thread is not threading.current_thread():
            self._thread.join(_TIME_TO_STOP)

    def _start(self) -> None:
        with self._lock:
            if self._thread is None and not self._closed:
                thread = threading.Thread(target=self._serve, name="anyretry-redis", daemon=True)
                thread.start()
                self._thread = thread

    def _serve(self) -> None:
        poll_at = time.monotonic() + self._poll_every
        while not self._closed or not self._requests.empty():
            requests = self._collect(poll_at - time.monotonic())
            if polling := time.monotonic() >= poll_at:
                poll_at = time.monotonic() + self._poll_every
            self._deliver(requests, polling)
        self.connections.close()

    def _collect(self, seconds: float) -> list[Request]:
        try:
            requests = [self._requests.get(timeout=max(seconds, 0.0))]
        except Empty:
            return []
        while len(requests) < _LARGEST_BATCH and not self._requests.empty():
            requests.append(self._requests.get())
        return [request for request in requests if request and not request.done.state]

    def _deliver(self, requests: list[Request], polling: bool) -> None:
        """Serve the requests, or in an outage turn them away, and see whether it is over."""
        recovering = polling and not self.online and not self._closed
        scripts = {r: r.subject for r in requests if isinstance(r.subject, Script)}
        try:
            if recovering:
                self.connections.run(list(self._failed.values()))
            elif not (self.online or self._closed):
                return
            if scripts:
                self._run_scripts(scripts)
            if polling or len(scripts) < len(requests):
                self._sync_replicas()
        except Exception as error:
            self._failed.update({script.key: script for script in scripts.values()})
            self.report_outage(error_type(error))
        else:
            if recovering:
                self._failed.clear()
                self.online = not self._closed
                logger.info("Redis at %s is back; guards are shared again", self._address)
        finally:
            for request in requests:
                if not request.done.state:
                    request.done.set()

    def _run_scripts(self, scripts: dict[Request, Script]) -> None:
        start = time.monotonic()
        replies = self.connections.run(list(scripts.values()))
        is_near = time.monotonic() - start < _NEAR
        for request, reply in zip(scripts, replies, strict=True):
            request.reply = reply
            request.done.set()
        if is_near:
            self.connections.open_express_line(next(iter(scripts.values())).key)

    def _sync_replicas(self) -> None:
        with self._lock:
            swaps = {replica: layout.swap(key) for replica, key in self._replicas.items()}
        proposals: dict[Replica, str] = {}
        for _ in range(_MOST_SWAPS):  # Whatever loses every race stays in its journal.
            if not swaps:
                return
            replies = self.connections.run(list(swaps.values()))
            for (replica, script), reply in zip(list(swaps.items()), replies, strict=True):
                text, now = layout.read_swap(reply)
                stored = layout.load(text)
                if text != proposals.get(replica):
                    wanted = replica.propose(stored, now)
                    if wanted is not None and wanted != stored:
                        proposals[replica] = layout.dump(wanted)
                        swaps[replica] = layout.swap(script.key, text, proposals[replica])
                        continue
                replica.adopt(stored, now)
                del swaps[replica]
