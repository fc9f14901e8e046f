"""Keeping breakers' copies of their circuits up to date. A circuit is read only when it changes."""

import math
import threading
import weakref
from contextlib import suppress
from weakref import WeakKeyDictionary, WeakSet, WeakValueDictionary

import redis
from typing_extensions import override

from anyretry._events.log import logger
from anyretry._guards.store import Replica
from anyretry._waiting.clock import REAL
from anyretry._waiting.latch import Latch
from anyretry.redis import _faults as faults
from anyretry.redis import _layout as layout
from anyretry.redis._listener import Listener
from anyretry.redis._thread import NEVER, Party, StoreThread, Talk

_LARGEST_BATCH = 200  # Of reads that no call is waiting for, so that those few are not held up.
_LISTEN_AGAIN = 2.0
_LISTEN_AGAIN_IF_REFUSED = 60.0
# One circuit at a time is read unasked. That finds a cluster's new nodes, and keeps keys alive.
_SWEEP_EVERY = 2.0


class Feed(Party):
    def __init__(self, circuits: "Circuits", key: str, replica: Replica) -> None:
        self._circuits, self._key = circuits, key
        self._replica = weakref.ref(replica)
        self._pinned: Replica | None = None  # A breaker that is dropped still sends its news.
        self._heard_at = -math.inf
        self.namesakes: WeakSet[Feed] = WeakSet()
        super().__init__(circuits.thread)

    @override
    def start_afresh(self) -> None:
        self._latches: list[Latch] = []
        self.fall_behind()

    def catch_up(self) -> Latch | None:
        if self.is_alone:
            return None
        if REAL.now() < self._heard_at + 2 * self._circuits.poll_every:
            self.thread.call(self)
            self._set_caught_up(True)
            return None
        with suppress(IndexError):
            return self._latches[0]
        return self.sync()

    def sync(self) -> Latch:
        self._pinned = self._replica()
        self._latches.append(latch := Latch())
        if self.is_alone:
            self._answer(self._latches[:])
        else:
            self.thread.call(self)
        return latch

    def fall_behind(self) -> None:
        self._set_caught_up(False)

    def _set_caught_up(self, has_caught_up: bool) -> None:
        if (replica := self._replica()) is not None:
            replica.has_caught_up = has_caught_up

    def _answer(self, latches: list[Latch]) -> None:
        for latch in latches:
            with suppress(ValueError):
                self._latches.remove(latch)
            latch.set()

    @override
    def hear_status(self) -> None:
        self._answer(self._latches[:])
        if self._pinned is not None and not self.is_alone:
            self.thread.call(self)

    @override
    def talk(self) -> Talk:
        latches, replica, self._pinned = self._latches[:], self._replica(), None
        if replica is None:
            return NEVER
        script, proposal = layout.swap(self._key), None
        while True:  # A swap fails only if another worker's has just succeeded.
            sent_at = REAL.now()
            [reply] = yield [script]
            text, server_now = layout.read_swap(reply)
            replica.set_clock(server_now, REAL.now() - sent_at)
            stored = layout.load(text)
            if text == proposal or (wanted := replica.propose(stored)) in (None, stored):
                break
            assert wanted is not None
            script = layout.swap(self._key, text, proposal := layout.dump(wanted))
        replica.adopt(stored)
        self._heard_at, replica.has_caught_up = REAL.now(), True
        self._circuits.has_read(self)
        self._answer(latches)
        return NEVER


class Circuits(Party):
    """Listens for changes. If it cannot, each breaker reads its circuit again when it is used."""

    def __init__(self, thread: StoreThread, poll_every: float) -> None:
        self.poll_every = poll_every
        self._feeds: WeakValueDictionary[str, WeakSet[Feed]] = WeakValueDictionary()
        self._unread: WeakKeyDictionary[Feed, None] = WeakKeyDictionary()
        self._trusting: WeakSet[Feed] = WeakSet()  # Those who take it that they are up to date.
        self._to_sweep: list[str] = []
        self._was_refused = False
        super().__init__(thread)

    @override
    def start_afresh(self) -> None:
        self._lock = threading.RLock()
        self._listener: Listener | None = None
        self._listen_at = self._sweep_at = -math.inf

    def follow(self, name: str, replica: Replica) -> Feed:
        key = layout.key(self.thread.prefix, "circuit", name)
        feed = Feed(self, key, replica)
        with self._lock:
            feed.namesakes = self._feeds.setdefault(key, feed.namesakes)
            feed.namesakes.add(feed)
            self._unread[feed] = None
        self.thread.call(self)
        return feed

    def has_read(self, feed: Feed) -> None:
        self._unread.pop(feed, None)
        self._trusting.add(feed)

    @override
    def hear_status(self) -> None:
        if self._feeds:
            self.thread.call(self)

    @override
    def talk(self) -> Talk:
        yield from ()  # It has its own connections.
        if self.is_alone or not self._feeds:
            self._stop_listening()
            self._listen_at = -math.inf
            return NEVER
        self._listen()
        with self._lock, suppress(KeyError):
            for _ in range(_LARGEST_BATCH):
                self.thread.call(self._unread.popitem()[0])
            return 0.0
        return self.poll_every if self.thread.was_reached else 0.0

    def _listen(self) -> None:
        now, prefix = REAL.now(), self.thread.prefix
        try:
            if self._listener is not None:
                self._mark(self._listener.changed_keys())
                self._sweep(now)
            elif self.thread.was_reached and now >= self._listen_at:
                self._listen_at = now + _LISTEN_AGAIN
                start = f"{layout.start_of(prefix, 'circuit')}:"
                self._listener = Listener(self.thread.connections, start)
                self._sweep_at = now + _SWEEP_EVERY
                self._mark(None)
            else:
                self._stop_listening()
        except redis.ResponseError:
            self._listen_at = now + _LISTEN_AGAIN_IF_REFUSED
            self._stop_listening()
            if not self._was_refused:
                self._was_refused = True
                logger.warning(faults.DEAF, self.thread.server.label)
        except Exception:  # If it is an outage, the next round trip will say so.
            self._stop_listening()
            self.thread.connections.look_again()

    def _stop_listening(self) -> None:
        if self._listener is not None:
            self._listener.close()
            self._listener = None
        for feed in list(self._trusting):
            feed.fall_behind()
        self._trusting.clear()

    def _sweep(self, now: float) -> None:
        if now >= self._sweep_at:
            self._sweep_at = now + _SWEEP_EVERY
            with self._lock:
                self._to_sweep = self._to_sweep or list(self._feeds)
            if self._to_sweep:
                self._mark([self._to_sweep.pop()])

    def _mark(self, keys: list[str] | None) -> None:
        with self._lock:
            self._unread.update(dict.fromkeys(self._named(keys)))

    def _named(self, keys: list[str] | None) -> list[Feed]:
        """List the feeds of some keys, or of all."""
        groups = self._feeds.values() if keys is None else map(self._feeds.get, keys)
        return [feed for group in groups for feed in group or ()]
