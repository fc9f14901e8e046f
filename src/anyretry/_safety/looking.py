"""Looking at other people's objects, without importing their libraries or running their code."""

from collections.abc import Callable, Mapping
from functools import lru_cache
from typing import TypeVar

T = TypeVar("T")


def package_of(cls: type) -> str:
    return str(cls.__module__).partition(".")[0]


def by_class(table: Mapping[str, T]) -> Callable[[object], T | None]:
    """Make a function that finds an object's entry. Keys are "package.Class", or "package"."""

    @lru_cache(maxsize=1024)
    def entry_for(cls: type) -> T | None:
        for ancestor in cls.__mro__:
            for key in f"{package_of(ancestor)}.{ancestor.__name__}", package_of(ancestor):
                if key in table:
                    return table[key]
        return None

    def find(value: object) -> T | None:
        cls: type = type(value)  # Not `__class__`, which a mock fakes and a lazy object computes.
        try:
            return entry_for(cls)
        except TypeError:  # Its metaclass made it unhashable.
            return None

    return find
