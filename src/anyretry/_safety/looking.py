"""Looking at other people's objects, without importing their libraries or running their code."""

import dis
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import lru_cache, partial
from types import (
    BuiltinMethodType,
    CodeType,
    FunctionType,
    GetSetDescriptorType,
    MemberDescriptorType,
    MethodType,
)
from typing import Any, NamedTuple, TypeVar
from weakref import ProxyTypes

import wrapt

from anyretry._classify.origins import package_of
from anyretry._values.callables import Args, Kwargs

T = TypeVar("T")

_MOST_LAYERS = 16
_MOST_CLASSES = 1024


def per_class(ask: Callable[[object], T]) -> Callable[[object], T]:
    """Remember the answers to a question that only an object's class decides."""
    answers: dict[type, T] = {}

    def find(value: object) -> T:
        try:
            return answers[type(value)]  # Not `__class__`, which a mock fakes.
        except TypeError:  # Its metaclass made it unhashable.
            return ask(value)
        except KeyError:
            if len(answers) >= _MOST_CLASSES:
                answers.clear()
        return answers.setdefault(type(value), ask(value))

    return find


def by_class(table: Mapping[str, T]) -> Callable[[object], T | None]:
    """Make a function that finds an object's entry. Keys are "package.Class", or "package"."""

    def entry_for(value: object) -> T | None:
        for ancestor in type(value).__mro__:
            for key in f"{package_of(ancestor)}.{ancestor.__name__}", package_of(ancestor):
                if key in table:
                    return table[key]
        return None

    return per_class(entry_for)


def is_one_of(*keys: str) -> Callable[[object], bool | None]:
    return by_class(dict.fromkeys(keys, True))


def has(value: object, *names: str) -> bool:
    """Tell whether a value's class has any of these."""
    return not _names_on(value).isdisjoint(names)


@per_class
def _names_on(value: object) -> frozenset[str]:
    return frozenset().union(*map(vars, type(value).__mro__))


@per_class
def defined_by(value: object) -> frozenset[str]:
    """Name the packages of a value's class and of its ancestors."""
    return frozenset(map(package_of, type(value).__mro__))


def is_lazy(value: object) -> bool:
    """Tell a stand-in, which has every special method, whatever it will turn out to be."""
    return has(value, "__getattr__") and has(value, "__add__")


def stored(value: object) -> dict[str, Any]:
    """Give what an object keeps in its `__dict__` and its slots. No property is run."""
    found: dict[str, Any] = {}
    for ancestor in () if is_lazy(value) else type(value).__mro__:
        members = vars(ancestor)
        if type(members.get("__dict__")) in (GetSetDescriptorType, MemberDescriptorType):
            found = {**members["__dict__"].__get__(value), **found}
        if "__slots__" in members:
            for name, member in list(members.items()):
                if type(member) is MemberDescriptorType:
                    with suppress(AttributeError):
                        found[name] = member.__get__(value)
    return found


def unproxied(value: Any) -> Any:
    """Look beneath `Policy.proxy`, wrapt's other proxies unless they are lazy, and weak ones."""
    for _ in range(_MOST_LAYERS):
        if not is_proxy(value):
            break
        if type(value) in ProxyTypes:
            try:
                value = value.__repr__.__self__
            except (AttributeError, ReferenceError):
                return None
        else:
            value = value.__wrapped__
    return value


@per_class
def is_proxy(value: object) -> bool:
    cls = type(value)
    if issubclass(cls, wrapt.BaseObjectProxy):
        return not issubclass(cls, wrapt.LazyObjectProxy)
    return cls in ProxyTypes


class Invocation(NamedTuple):
    """A call, with its partials, decorators and binding taken apart."""

    function: Any
    owner: object  # A method's `self`, a callable object, or None.
    arguments: list[Any]  # All the others.


def take_apart(fn: Any, args: Args, kwargs: Kwargs) -> Invocation:
    owner = None
    for _ in range(_MOST_LAYERS):
        cls = type(fn)
        if cls is FunctionType:
            if "__wrapped__" not in fn.__dict__:
                break
            fn = fn.__wrapped__
        elif cls is MethodType:
            fn, owner = fn.__func__, fn.__self__
        elif cls is BuiltinMethodType:
            owner = fn.__self__
            break
        elif issubclass(cls, partial):
            fn, args, kwargs = fn.func, fn.args + args, fn.keywords | kwargs
        elif (inner := unproxied(fn)) is not fn:
            fn = inner
        elif "__wrapped__" in (attributes := stored(fn)):  # Such as `lru_cache`.
            fn = attributes["__wrapped__"]
        elif callable(fn) and type(cls.__call__) is FunctionType:
            fn, owner = cls.__call__, fn
        else:
            break
    if owner is None and args and type(fn) is FunctionType:
        code = fn.__code__
        if code.co_argcount and code.co_varnames[0] == "self":
            owner, args = args[0], args[1:]
    return Invocation(fn, owner, [*args, *kwargs.values()])


def captured(function: FunctionType) -> dict[str, Any]:
    """Give what a function closes over, and the globals that it names."""
    code = function.__code__
    found = named_globals(code, function.__globals__)
    for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
        with suppress(ValueError):  # Not assigned yet.
            found[name] = cell.cell_contents
    return found


def defaults(function: FunctionType) -> list[Any]:
    return [*(function.__defaults__ or ()), *(function.__kwdefaults__ or {}).values()]


def named_globals(code: CodeType, namespace: Mapping[str, Any]) -> dict[str, Any]:
    return {name: namespace[name] for name in _global_names(code) if name in namespace}


@lru_cache(maxsize=256)
def _global_names(code: CodeType) -> frozenset[str]:
    # Not `co_names`, in which the attribute of `self.db` looks like a global called `db`.
    names = {step.argval for step in dis.get_instructions(code) if step.opname == "LOAD_GLOBAL"}
    inner = (constant for constant in code.co_consts if type(constant) is CodeType)
    return frozenset(names.union(*map(_global_names, inner)))
