"""Connections that outlive a failed attempt, and are still in its transaction."""

import threading
from collections.abc import Callable, Iterable, Iterator
from contextvars import ContextVar
from functools import partial
from itertools import islice
from types import FrameType, FunctionType, MethodType, ModuleType
from typing import Any

from anyretry._classify.origins import mishaps, package_of
from anyretry._safety.drivers import PACKAGES, django_connections, driver_of, drivers_behind
from anyretry._safety.failures import Failure
from anyretry._safety.looking import (
    Invocation,
    captured,
    defaults,
    defined_by,
    is_one_of,
    is_proxy,
    named_globals,
    per_class,
    stored,
    take_apart,
    unproxied,
)
from anyretry._values.callables import Args, Function, Kwargs

_PLAIN = frozenset({str, bytes, int, float, bool, type(None)})
_MOST_OBJECTS = 1000
_WIDEST = 100
_DEEPEST = 4
_IMMUTABLE = 1 << 8  # The flag of a built-in class, on which nobody can have put anything.

# Where a driver's cursors and wrappers keep their connection. Its pools are never opened, since
# they hold other callers' connections.
_CONNECTION_AT = (
    *("connection", "_connection", "_conn", "_con", "_cnx", "_c"),
    *("sync_connection", "sync_session", "dbapi_connection"),
)
_DRIVERS = PACKAGES - {"django"}  # Most of whose objects have nothing to do with databases.
_is_c_cursor = is_one_of("sqlite3.Cursor", "psycopg2.cursor")
_is_scoped_session = is_one_of("sqlalchemy.scoped_session", "sqlalchemy.async_scoped_session")


def leaves_transaction_open(
    failures: list[Failure], fn: Function, args: Args, kwargs: Kwargs
) -> bool:
    drivers: set[str] = set()
    for failure in failures:
        drivers |= drivers_behind(failure)
    if not drivers or _is_one_sqlite_call(call := take_apart(fn, args, kwargs)):
        return False

    def is_open(value: object) -> bool:
        if (driver := driver_of(value)) is None or driver.package not in drivers:
            return False
        try:
            return bool(driver.is_open(value))
        except mishaps():
            return False

    frames = [frame for f in failures for package, frame in f.frames if package != "anyretry"]
    frames = list(dict.fromkeys(frames))[:_WIDEST]
    parts = partial(_parts, names={name for frame in frames for name in frame.f_code.co_names})
    near = [*call.arguments, call.owner, *parts(call.owner), *parts(call.function)]
    if "django" in drivers:
        near += django_connections()
    if any(map(is_open, _reach(near, parts, 0))):
        return True
    # Further away lie the connections of other callers, so one counts only if this attempt used it.
    far = {id(value) for value in _reach(near, parts, _DEEPEST) if is_open(value)}
    return bool(far) and any(id(value) in far for frame in frames for value in _used_by(frame))


def _is_one_sqlite_call(call: Invocation) -> bool:
    """SQLite undoes a statement that fails, and no more, so it can be repeated by itself."""
    if type(call.function) is FunctionType:
        return str(call.function.__module__).startswith("aiosqlite.")
    owner = getattr(call.function, "__objclass__", type(call.owner))
    return any(package_of(cls) == "sqlite3" for cls in owner.__mro__)


def _reach(roots: list[Any], parts: Callable[[Any], Iterable[Any]], depth: int) -> Iterator[Any]:
    """Yield objects and their parts, nearest first. A wrapper is as near as its connection."""
    seen: dict[int, Any] = {}
    for remaining in range(depth, -1, -1):
        level, roots = list(roots), []
        for value in level:
            if type(value) in _PLAIN or id(value) in seen:
                continue
            if len(seen) == _MOST_OBJECTS:
                return
            seen[id(value)] = value
            yield value
            try:
                if _may_wrap(value) and (inner := _wrapped_by(value)) is not None:
                    level += inner
                elif remaining:
                    roots += parts(value)
            except mishaps():  # Another thread may be changing it.
                continue


@per_class
def _may_wrap(value: Any) -> bool:
    return is_proxy(value) or not defined_by(value).isdisjoint(PACKAGES)


def _wrapped_by(value: Any) -> list[Any] | None:
    if (inner := unproxied(value)) is not value:
        return [inner]
    if driver_of(value):
        return []
    if _is_c_cursor(value):
        return [value.connection]
    if _is_scoped_session(value):
        return [value.registry()] if value.registry.has() else []
    if package_of(type(value)) in _DRIVERS:
        return list(map(stored(value).get, _CONNECTION_AT))
    return None


def _parts(value: Any, names: Iterable[str]) -> list[Any]:
    cls = type(value)
    if cls in _PLAIN:
        return []
    if cls is ModuleType:  # Which leads to the whole program, so follow only what the code names.
        return list(_named(value, names))
    if cls is ContextVar:
        return [value.get(None)]
    if cls is FunctionType:
        return [*captured(value).values(), *defaults(value)]
    if cls is MethodType:
        return [value.__self__, value.__func__]
    if cls in (dict, list, tuple):
        return list(islice(value.values() if cls is dict else value, _WIDEST))
    if package_of(cls) in _DRIVERS:
        return []
    return list(islice(_attributes(value).values(), _WIDEST))


def _attributes(value: Any) -> dict[str, Any]:
    cls = type(value)
    if cls is ModuleType or issubclass(cls, threading.local):
        return dict(vars(value))
    # A class attribute is as good a place for a connection as any.
    classes = value.__mro__ if issubclass(cls, type) else cls.__mro__
    shared = {
        name: member
        for ancestor in reversed(classes)
        if not ancestor.__flags__ & _IMMUTABLE
        for name, member in list(vars(ancestor).items())
        if not name.startswith("__") and not hasattr(type(member), "__get__")
    }
    return shared if issubclass(cls, type) else shared | stored(value)


def _named(value: Any, names: Iterable[str]) -> Iterable[Any]:
    attributes = _attributes(value)
    return [attributes[name] for name in attributes.keys() & names]


def _used_by(frame: FrameType) -> Iterator[Any]:
    """Yield what a failed frame held, and the attributes of it that its code names."""
    code = frame.f_code
    roots = [*frame.f_locals.values(), *named_globals(code, frame.f_globals).values()]
    return _reach(roots, partial(_named, names=code.co_names), 3)
