"""What the guards ask of a store that many workers share."""

from abc import ABC, abstractmethod
from typing import Any, Protocol

from anyretry._admission.stateful import Setting
from anyretry._admission.waits import Waits
from anyretry._guards.breaker.circuit import Circuit
from anyretry._values import checks
from anyretry._waiting.latch import Latch


class Replica(Protocol):
    """A worker's copy of a circuit. The store calls these in turn, with the server's time."""

    def propose(self, stored: Circuit | None, server_now: float) -> Circuit | None:
        """Say what the store should hold."""

    def adopt(self, stored: Circuit | None, server_now: float) -> None:
        """Hear that the store now holds the last proposal."""


class Store(ABC):
    """No method blocks, and none raises because the server is down."""

    @abstractmethod
    def _reserve(
        self, name: str, interval: float, slack: float, patience: float
    ) -> Waits[tuple[bool, float] | None]:
        """Ask for a rate limit's next slot. Give (granted, seconds to it), or None in an outage."""

    @abstractmethod
    def _follow(self, name: str, replica: Replica) -> Latch:
        """Keep a replica up to date for as long as it lives, beginning with a `_sync`."""

    @abstractmethod
    def _sync(self, replica: Replica) -> Latch:
        """Bring a replica up to date now. The latch is set when that is done, or has failed."""

    @abstractmethod
    def _wait_for(self, answered: Latch) -> Waits[None]:
        """Wait for the server, but not for long."""


def store_setting() -> Setting[Store | None]:
    return Setting(lambda name, value: value, fixed=True)  # `check_store` has seen it.


def check_store(store: Any, name: str | None, clock: object) -> Store | None:
    if store is None:
        return None
    checks.instance("store", store, Store, "anyretry.redis.RedisStore(url)")  # type: ignore[type-abstract]
    if name is None:
        raise ValueError("store= needs name=, by which the workers find the same guard")
    if clock is not None:
        raise ValueError("a guard with store= uses the server's clock; leave out clock=")
    return store  # type: ignore[no-any-return]
