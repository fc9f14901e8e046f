"""Repairs after `fork`, which copies every lock and count but only one thread."""

import os
from typing import Protocol
from weakref import WeakSet


class Forkable(Protocol):
    def _after_fork(self) -> None: ...


_watched: WeakSet[Forkable] = WeakSet()


def repair_after_fork(owner: Forkable) -> None:
    _watched.add(owner)


def _repair_all() -> None:
    for owner in list(_watched):
        owner._after_fork()


if hasattr(os, "register_at_fork"):  # Windows has no fork.
    os.register_at_fork(after_in_child=_repair_all)
