"""Where an error came from, told by names so that no library need be imported."""

import inspect
import sys
from collections.abc import Iterable
from functools import lru_cache
from itertools import pairwise
from types import FrameType
from typing import Any

_ARGS = vars(BaseException)["args"]  # A subclass may hide it behind anything.


def package_of(cls: type) -> str:
    return str(getattr(cls, "__module__", "")).partition(".")[0]


def package_at(frame: FrameType) -> str:
    return str(frame.f_globals.get("__name__")).partition(".")[0]


@lru_cache(maxsize=1024)
def lineage(cls: type) -> tuple[str, ...]:
    """Name a class and its ancestors, each by its top-level package: "httpx.Request"."""
    return tuple(f"{package_of(ancestor)}.{ancestor.__name__}" for ancestor in cls.__mro__)


def is_a(value: object, name: str) -> bool:
    cls: type = type(value)
    return name in lineage(cls)


def made_from(error: BaseException) -> BaseException | None:
    """Find the error that this one was raised `from`, or was given as an argument."""
    if error.__cause__ is not None:
        return error.__cause__
    for held in _ARGS.__get__(error)[:3]:
        if issubclass(type(held), BaseException):
            return held  # type: ignore[no-any-return]
    return None


def frames_of(error: BaseException) -> list[FrameType]:
    """List the frames that an error has passed through, outermost first."""
    frames, entry = [], error.__traceback__
    while entry is not None:
        frames.append(entry.tb_frame)
        entry = entry.tb_next
    return frames


def mishaps() -> tuple[type[Exception], ...]:
    """Give what `except` should catch around a look at other people's objects.

    They may raise anything, so the class cannot tell their errors from one that a signal handler
    raised meanwhile, such as Celery's soft time limit. That one must get through. A handler is
    known by its argument, which is the frame that it interrupted.
    """
    for interrupted, frame in pairwise(frames_of(sys.exception() or Exception())):
        names, rest, _, local = inspect.getargvalues(frame)
        extra = local.get(rest or "")
        for argument in *map(local.get, names), *(extra if type(extra) is tuple else ()):
            if argument is interrupted:
                return ()
    return (Exception,)


def held_in(frames: Iterable[FrameType], name: str) -> list[Any]:
    """List the objects of one class that the frames hold, alone or at the head of a list.

    A library keeps the names of its public classes, and is free to rename its variables.
    """
    found = {}
    for frame in frames:
        for local in list(frame.f_locals.values()):
            value = local[0] if type(local) is list and local else local
            if is_a(value, name):
                found[id(value)] = value
    return list(found.values())
