"""The thread that talks to Redis for every guard of a store, and notices when it fails.

Callers never touch a socket. So threads, asyncio and trio are served alike, no event loop is
blocked, leases are renewed while one is, and a crowd of calls shares one round trip.
"""

import heapq
import itertools
import math
import os
import threading
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Generator
from typing import Any, TypeAlias
from weakref import WeakSet

from typing_extensions import override

from anyretry._admission.waits import Wait, Waits, time_allowed
from anyretry._events.log import logger
from anyretry._waiting.clock import REAL
from anyretry._waiting.latch import Latch
from anyretry.redis import _faults as faults
from anyretry.redis import _layout as layout
from anyretry.redis._clients import Server
from anyretry.redis._connections import Connections
from anyretry.redis._layout import Script

# It yields scripts, is sent their replies, and returns the seconds until it next wants a turn.
Talk: TypeAlias = Generator[list[Script], list[Any], float]
NEVER = math.inf

_LARGEST_ROUND = 500
_RETRY_EVERY = 0.25
_LOOK_UP = 0.25
_JUNK_SPELL = 2.0
_TIME_TO_STOP = 2.0
_BEAT_EVERY = 1.0


class Party(ABC):
    """Something that has business with the server. A talk that fails is dropped where it stands."""

    def __init__(self, thread: "StoreThread") -> None:
        self.thread = thread
        self.has_failed = False  # Its next talk must reach the server, to show that it is back.
        self.junk_until = -math.inf
        self.start_afresh()
        thread.enrol(self)

    @abstractmethod
    def start_afresh(self) -> None:
        """Set up what belongs to one process. This is done again after a fork."""

    @property
    def is_alone(self) -> bool:
        """Whether it has to do without the server just now."""
        return not self.thread.online or REAL.now() < self.junk_until

    def wait_for(self, answered: Latch) -> Waits[None]:
        """Wait a little for the server, on behalf of a call that will then look again."""
        if self.thread.watch():
            yield Wait(time_allowed(_LOOK_UP), (answered,))

    @abstractmethod
    def talk(self) -> Talk: ...

    @abstractmethod
    def hear_status(self) -> None:
        """Hear, in any thread, that `is_alone` may have changed."""


class Heartbeat(Party):
    """Counts the workers, so that each knows its share in an outage."""

    @override
    def start_afresh(self) -> None:
        self._id = os.urandom(8).hex()
        self._pause = _BEAT_EVERY / 8  # Short at first, since workers tend to start together.
        # A server that has just come back does not know of everybody yet.
        self.counts: deque[int] = deque(maxlen=4)
        self.workers = 0

    @override
    def talk(self) -> Talk:
        key = layout.start_of(self.thread.prefix, "workers")
        [count] = yield [layout.beat(key, self._id, 4 * _BEAT_EVERY, leaving=self.thread.closed)]
        self.counts.append(count)
        self.workers = max(self.counts)
        self._pause = min(2 * self._pause, _BEAT_EVERY)
        return self._pause

    @override
    def hear_status(self) -> None:
        pass


class StoreThread:
    def __init__(self, server: Server, prefix: str) -> None:
        self.server, self.prefix = server, prefix
        self.closed = self.was_reached = False
        self._parties: WeakSet[Party] = WeakSet()
        self._reset()
        _threads.add(self)

    def _reset(self) -> None:
        self.online = not self.closed
        self.connections = Connections(self.server)
        self._lock = threading.RLock()
        self._thread: threading.Thread | None = None
        self._bell, self._stopped = Latch(), Latch()
        self._called: dict[Party, None] = {}
        self._turns: list[tuple[float, int, Party]] = []  # A heap.
        self._turn_at: dict[Party, float] = {}
        self._order = itertools.count()
        self._talks: dict[Party, tuple[Talk, list[Script]]] = {}
        self._failing: set[Party] = set()
        self._junk: set[str] = set()
        self._heartbeat = Heartbeat(self)
        self._pid = os.getpid()

    def restart(self) -> None:
        """Become a worker of its own, in a forked child."""
        was_running, workers = self._thread, self.workers
        for party in list(self._parties):
            party.start_afresh()
        self._reset()
        self._heartbeat.workers = workers and workers + 1
        if was_running:
            self.start()
            self._tell_all()

    @property
    def workers(self) -> int:
        """How many share the server, as last heard. 0 if nothing was heard, or after `close`."""
        return 0 if self.closed else self._heartbeat.workers

    @property
    def is_only_worker(self) -> bool:
        """Whether it has had the server to itself for long enough to count on that."""
        return self._heartbeat.counts.count(1) == self._heartbeat.counts.maxlen

    def enrol(self, party: Party) -> None:
        with self._lock:
            self._parties.add(party)

    def start(self) -> None:
        with self._lock:
            if self._thread is None and not self.closed:
                self.call(self._heartbeat)
                thread = threading.Thread(target=self._serve, name="anyretry-redis", daemon=True)
                thread.start()
                self._thread = thread

    def call(self, party: Party) -> None:
        """Give a party a turn soon. This never waits, and is safe under any lock."""
        if party not in self._called and not self.closed:
            self._called[party] = None
            self._bell.set()

    def watch(self) -> bool:
        """Look, for a caller who is about to wait, whether the thread is stuck or was lost."""
        if self._pid != os.getpid():  # Forked without Python's hooks, as uWSGI does by default.
            with _restarting:
                if self._pid != os.getpid():
                    self.restart()
            return False
        if REAL.now() > self.connections.overdue_at:
            self._go_down(TimeoutError())
        return True

    def close(self) -> None:
        with self._lock:
            self.closed, self.online = True, False
        self._bell.set()
        self._tell_all()
        if self._thread and self._thread is not threading.current_thread():
            REAL.sleep(_TIME_TO_STOP, (self._stopped,))
            self._thread.join(_TIME_TO_STOP / 20)

    def _serve(self) -> None:
        connections, stopped, ident = self.connections, self._stopped, threading.get_ident()
        try:
            while not self.closed:
                if self.connections is not connections:
                    return  # Under gevent this is a greenlet, which a forked child inherits.
                self._bell = bell = Latch()
                if not (self._called or self._talks or self.closed):
                    self.connections.overdue_at = NEVER
                    REAL.sleep(max(self._turns[0][0] - REAL.now(), 0.0), (bell,))
                self._take_turns()
            # Everybody with news, or with something to give back, gets a last word.
            while self._talks:
                self._take_turns()
            self._called |= dict.fromkeys(self._turn_at)
            while self._called or self._talks:
                self._take_turns()
        finally:
            connections.close()
            stopped.set()
        if threading.get_ident() != ident:
            REAL.sleep(NEVER, ())  # gevent has patched since, and would print an error if it ended.

    def _take_turns(self) -> None:
        self.connections.expect_progress()
        now = REAL.now()
        while self._turns and self._turns[0][0] <= now and not self.closed:
            when, _, party = heapq.heappop(self._turns)
            if self._turn_at.get(party) == when:
                del self._turn_at[party]
                self._called[party] = None
        for party in list(self._called)[:_LARGEST_ROUND]:
            if party not in self._talks:
                del self._called[party]
                self._advance(party, party.talk(), None)
        if self._talks:
            self._make_round_trip()
        if not (self.online or self._failing or self.closed):
            self._come_back()

    def _make_round_trip(self) -> None:
        talks, self._talks = self._talks, {}
        replies = iter(self.connections.run([s for _, said in talks.values() for s in said]))
        for party, (talk, said) in talks.items():
            heard = list(itertools.islice(replies, len(said)))
            for script, reply in zip(said, heard, strict=True):
                if isinstance(reply, Exception):
                    self._fail(party, reply, script.key)
                    break
            else:
                self.was_reached = True
                self._advance(party, talk, heard)

    def _advance(self, party: Party, talk: Talk, replies: Any) -> None:
        try:
            self._talks[party] = talk, talk.send(replies)
        except StopIteration as end:
            self._end_talk(party, end.value)
        except Exception as error:  # Such as a reply that no Redis would give.
            self._fail(party, error, "")

    def _end_talk(self, party: Party, seconds: float) -> None:
        party.has_failed = False
        self._failing.discard(party)
        self._schedule(party, seconds)

    def _schedule(self, party: Party, seconds: float) -> None:
        if (when := REAL.now() + seconds) < self._turn_at.get(party, NEVER):
            self._turn_at[party] = when
            heapq.heappush(self._turns, (when, next(self._order), party))

    def _fail(self, party: Party, error: Exception, key: str) -> None:
        if faults.is_junk(error):
            party.junk_until = REAL.now() + _JUNK_SPELL
            self._end_talk(party, _JUNK_SPELL if party is self._heartbeat else NEVER)
            if key not in self._junk:
                self._junk.add(key)
                logger.warning(faults.JUNK, self.server.label, key)
            party.hear_status()
            return
        party.has_failed = True
        self._failing.add(party)
        self._schedule(party, _RETRY_EVERY)
        self.connections.look_again()
        self._go_down(error)

    def _go_down(self, error: Exception) -> None:
        with self._lock:
            is_news, self.online = self.online, False
        if is_news:
            cause = faults.describe(error, self.prefix, was_reached=self.was_reached)
            logger.warning(
                "Redis at %s %s. Guards go on under local state", self.server.label, cause
            )
            self._tell_all()

    def _come_back(self) -> None:
        logger.info("Redis at %s is back; guards are shared again", self.server.label)
        with self._lock:
            self.online = not self.closed
        self._tell_all()

    def _tell_all(self) -> None:
        with self._lock:
            parties = list(self._parties)
        for party in parties:
            party.hear_status()


_threads: WeakSet[StoreThread] = WeakSet()
_restarting = threading.Lock()


def _restart_all() -> None:
    for thread in list(_threads):
        thread.restart()


if hasattr(os, "register_at_fork"):
    # A hook of its own, which runs after the one that repairs the guards that the threads serve.
    os.register_at_fork(after_in_child=_restart_all)
