"""What guards and budgets share: checked settings, and state that belongs to all their callers."""

from collections.abc import Callable
from typing import Any, ClassVar, Generic, NoReturn, Self, TypeVar, overload
from weakref import WeakValueDictionary

from anyretry._admission.locks import JointLock
from anyretry._admission.timing import Timing
from anyretry._values import checks
from anyretry._values.callables import Args, Kwargs, name_of
from anyretry._waiting.clock import DEFAULT, Clock, on_time_change, resolve
from anyretry._waiting.forks import repair_after_fork

T = TypeVar("T")

_named: "WeakValueDictionary[int, Stateful]" = WeakValueDictionary()


class Setting(Generic[T]):
    """Declares a guard's setting, which is then checked, read-only, and known to ``update``.

    :param check: ``(name, value) -> value``. It raises ``TypeError`` or ``ValueError`` if need be.
    :param optional: Whether ``None`` is allowed too.
    :param fixed: Whether ``update`` must refuse it.
    """

    def __init__(
        self, check: Callable[[str, Any], Any], *, optional: bool = False, fixed: bool = False
    ) -> None:
        self._check, self._optional, self.fixed = check, optional, fixed

    def __set_name__(self, cls: type, name: str) -> None:
        self.name = name

    def check(self, value: Any) -> Any:
        return None if value is None and self._optional else self._check(self.name, value)

    @overload
    def __get__(self, owner: None, cls: type) -> Self: ...
    @overload
    def __get__(self, owner: "Stateful", cls: type) -> T: ...
    def __get__(self, owner: "Stateful | None", cls: type) -> Any:
        return self if owner is None else owner._settings.get(self.name)

    def __set__(self, owner: "Stateful", value: NoReturn) -> None:
        fix = "build a new one" if self.fixed else f"call update({self.name}=...)"
        raise AttributeError(f"a {type(owner).__name__}'s {self.name} is read-only; {fix}")


def clock_setting() -> Setting[Clock | None]:
    return Setting(lambda name, value: resolve(value), optional=True, fixed=True)


class Stateful:
    kind: ClassVar[str | None] = None  # In snapshots and configuration.
    name = Setting[str | None](checks.label, fixed=True)

    _settings: dict[str, Any]
    _updates: dict[str, Any]
    _made_with: tuple[Args, Kwargs]
    _joint: JointLock
    _timings: dict[object, Timing]  # Of the callables that it guards.
    _clock: Clock = DEFAULT

    def __new__(cls, *args: Any, **kwargs: Any) -> Self:
        self = super().__new__(cls)
        self._made_with, self._settings, self._updates = (args, kwargs), {}, {}
        self._joint, self._timings = JointLock(), {}
        return self

    def __init__(self, **settings: Any) -> None:
        self._settings = {name: self._declared(name).check(it) for name, it in settings.items()}
        self._clock = resolve(self._settings.get("clock"))
        self.configure()
        self.forget()
        repair_after_fork(self)
        if self._clock is DEFAULT:
            on_time_change(self)
        if self.name is not None:
            _named[id(self)] = self

    def update(self, **settings: Any) -> None:
        """Change settings while it runs, for calls that are waiting too.

        They are checked as the constructor checks them, and a bad one changes nothing. ``name``,
        ``store`` and ``clock`` cannot be changed.
        """
        checked = {}
        for name, value in settings.items():
            if name not in self._settings:
                raise TypeError(
                    f"there is no setting {name}; {checks.nearest(name, self._settings)}"
                )
            if (setting := self._declared(name)).fixed:
                raise TypeError(f"{name} cannot be updated; build a new {type(self).__name__}")
            checked[name] = setting.check(value)
        self._change(lambda: self._adopt(checked))

    def reset(self) -> None:
        """Forget whatever it has learnt or booked, but not the calls in flight."""
        self._change(self._start_over)

    def snapshot(self) -> dict[str, Any]:
        """Give its ``kind``, its ``name`` and its live figures, ready for JSON."""
        return {"kind": self.kind or type(self).__name__, "name": self.name}

    def configure(self) -> None:
        """Work out what follows from the settings. Called when built, and after each update."""

    def forget(self) -> None:
        """Put what is learnt back to its start. Called when built, and by :meth:`reset`."""

    def _declared(self, name: str) -> Setting[Any]:
        if not isinstance(setting := getattr(type(self), name, None), Setting):
            raise TypeError(f"{type(self).__name__} declares no Setting called {name}")
        return setting

    def _adopt(self, checked: dict[str, Any]) -> None:
        self._settings, self._updates = self._settings | checked, self._updates | checked
        self._joint.revise()
        self.configure()

    def _start_over(self) -> None:
        self._timings.clear()
        self.forget()

    def _change(self, step: Callable[[], None]) -> None:
        self._joint.run(step)

    def _time_changed(self, virtual: bool) -> None:
        if not virtual:  # Its timestamps may now lie far in the future.
            self._change(self._start_over)

    def _after_fork(self) -> None:
        self._joint.renew()

    def __repr__(self) -> str:
        given = (f"{name}={show(it)}" for name, it in self._settings.items() if it is not None)
        return f"{type(self).__name__}({', '.join(given)})"

    def __reduce__(self) -> tuple[Any, ...]:
        return _rebuild, (type(self), *self._made_with, self._updates)

    def __deepcopy__(self, memo: object) -> Self:
        return self


def _rebuild(cls: type[Stateful], args: Args, kwargs: Kwargs, updates: Kwargs) -> Stateful:
    fresh = cls(*args, **kwargs)
    fresh.update(**updates)
    return fresh


def show(value: object) -> str:
    """Show a setting. Of a function only the name, since a partial's repr may hold a secret."""
    if isinstance(value, tuple | list):
        return f"[{', '.join(map(show, value))}]"
    return name_of(value) if callable(value) and not isinstance(value, Stateful) else repr(value)


def snapshot() -> list[dict[str, Any]]:
    """List the ``snapshot()`` of every live guard and budget that has a name."""
    return [guard.snapshot() for guard in named_guards()]


def named_guards() -> list[Stateful]:
    # `valuerefs` gives a copy, which other threads may then add to as they like.
    return [owner for ref in _named.valuerefs() if (owner := ref()) is not None]
