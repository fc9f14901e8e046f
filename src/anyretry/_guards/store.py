"""What the guards ask of a store that many workers share.

No method here blocks, and none raises because the server is down. All but `fetch`, `wait_for` and
the constructors are called under the gate's lock.
"""

from abc import ABC, abstractmethod
from typing import Any, Protocol

from anyretry._admission.call import Call
from anyretry._admission.contract import Contract
from anyretry._admission.stateful import Setting
from anyretry._admission.waits import Waits
from anyretry._guards.breaker.circuit import Circuit
from anyretry._values import checks
from anyretry._waiting.latch import Latch

NO_TIME = "had no time to hear from its store before the deadline"


class Stock(Protocol):
    """What a worker has in hand of a shared gate. With nothing, its delay is `ASK_THE_STORE`."""

    def fetch(self, call: Call) -> Waits[None]: ...


class Slots(Stock, Protocol):
    """A rate limit's stock. It is counted in the seconds that calls use up."""

    @property
    def paused_for(self) -> float: ...
    @property
    def is_idle(self) -> bool: ...
    def configure(self, interval: float, slack: float, lateness: float) -> None: ...
    def delay(self, call: Call, length: float) -> float: ...
    def take(self, call: Call, length: float) -> None: ...
    def settle(self, seconds: float) -> None: ...
    def pause(self, seconds: float) -> None: ...
    def reset(self) -> None: ...


class Places(Stock, Protocol):
    """A bulkhead's stock."""

    def configure(self, limit: int) -> None: ...
    def delay(self, call: Call) -> float: ...
    def take(self, call: Call) -> None: ...
    def release(self, call: Call) -> None: ...


class Replica(Protocol):
    """A worker's copy of a circuit. The store's thread calls these."""

    has_caught_up: bool

    def set_clock(self, server_now: float, round_trip: float) -> None: ...

    def propose(self, stored: Circuit | None) -> Circuit | None:
        """Say what the store should hold."""

    def adopt(self, stored: Circuit | None) -> None:
        """Hear that the store now holds the last proposal."""


class Feed(Protocol):
    """Keeps one replica up to date, for as long as that lives."""

    @property
    def is_alone(self) -> bool: ...

    def catch_up(self) -> Latch | None:
        """Have a replica that is behind read again. Give a latch if a call must wait for that."""

    def sync(self) -> Latch:
        """Send the replica's news. The latch is set when that is done, or has failed."""

    def wait_for(self, answered: Latch) -> Waits[None]:
        """Wait a little for the server."""


class Store(ABC):
    @abstractmethod
    def _slots(self, name: str, gate: Contract) -> Slots: ...

    @abstractmethod
    def _places(self, name: str, gate: Contract) -> Places: ...

    @abstractmethod
    def _feed(self, name: str, replica: Replica) -> Feed: ...


def store_setting() -> Setting[Store | None]:
    return Setting(lambda name, value: value, fixed=True)  # `check_store` has seen it.


def check_store(store: Any, name: str | None, clock: object = None) -> None:
    if store is None:
        return
    checks.instance("store", store, Store, "anyretry.redis.RedisStore(url)")  # type: ignore[type-abstract]
    if name is None:
        raise ValueError("store= needs name=, by which the workers find the same guard")
    if clock is not None:
        raise ValueError("a guard with store= uses the server's clock; leave out clock=")
