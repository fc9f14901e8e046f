import threading
from collections import OrderedDict
from collections.abc import Callable, Hashable, Sequence
from functools import partial
from typing import Any, Generic, TypeVar

from typing_extensions import override

from anyretry._admission.call import Call
from anyretry._admission.contract import title
from anyretry._admission.guard import Form, Gate, Guard
from anyretry._admission.plan import Plan
from anyretry._admission.stateful import Setting
from anyretry._errors import blame
from anyretry._values import checks
from anyretry._waiting.clock import DEFAULT

G = TypeVar("G", bound=Gate | Sequence[Gate])

_REST = 60.0  # Seconds for which an idle key is kept, since building it anew has a cost too.


def _builder(name: str, value: Any) -> Any:
    cls = value if isinstance(value, type) else type(value)
    if isinstance(value, Guard) or (issubclass(cls, Guard) and cls.kind):  # It would get the key.
        raise TypeError(
            f"{name} must make a new gate for each key: lambda key: {cls.__name__}(...)"
        )
    return checks.function(name, value)


class _Entry(Generic[G]):
    __slots__ = ("built", "calls", "gates", "is_virtual")

    def __init__(self, built: G) -> None:
        gates: Any = tuple(built) if isinstance(built, list | tuple) else (built,)
        for gate in gates:
            if not isinstance(gate, Gate):
                raise TypeError(
                    "PerKey's build must give a gate, such as a CircuitBreaker, RateLimit or "
                    f"Bulkhead, or a list of them, not a {type(gate).__name__}"
                )
        self.built = built
        self.gates: tuple[Gate, ...] = gates
        self.calls: set[Call] = set()  # In flight or queued.
        self.is_virtual = bool(DEFAULT.stand_ins)  # Built in a test's time, and to go with it.

    def is_idle(self) -> bool:
        return all(
            not gate._updates and gate._line is None and gate.is_idle(gate._clock.now())
            for gate in self.gates
        )


class PerKey(Guard, Generic[G]):
    """Gives each host, tenant or API key its own gates. No key reaches a log or an error's text.

    ``per_key[key]`` gives what ``build`` gave, and ``len(per_key)`` counts the live keys.

    :param key: Gets the call's own arguments, and gives its key.
    :param build: Gets a key, and gives a gate or a list of gates for it.
    :param max_keys: Above this many, the least recently used are forgotten even if they are not
        idle, except those with calls in flight or queued.
    :param name: Its label in errors and snapshots.
    """

    kind = "per_key"
    key = Setting[Callable[..., Hashable]](checks.function)
    build = Setting[Callable[[Any], Any]](_builder)
    max_keys = Setting[int](checks.count)

    def __init__(
        self,
        key: Callable[..., Hashable],
        build: Callable[[Any], G],
        max_keys: int = 10_000,
        *,
        name: str | None = None,
    ) -> None:
        self._entries: dict[Hashable, _Entry[G]] = {}
        # The keys that have no calls, and since when, the longest at rest first.
        self._resting: OrderedDict[Hashable, float] = OrderedDict()
        self._building = threading.RLock()
        super().__init__(key=key, build=build, max_keys=max_keys, name=name)

    def __getitem__(self, key: Hashable) -> G:
        return self._entry(_checked(key), None).built

    def __contains__(self, key: Hashable) -> bool:
        return key in self._live()

    def __len__(self) -> int:
        return len(self._live())

    def __bool__(self) -> bool:
        return True

    __iter__ = None  # Or Python would try `per_key[0]`, `per_key[1]`, and so on for ever.

    def items(self) -> list[tuple[Any, G]]:
        """List the live keys, each with what ``build`` gave for it."""
        return [
            (key, entry.built) for key, entry in self._joint.run(lambda: [*self._live().items()])
        ]

    @override
    def reset(self) -> None:
        """Reset every key's gates."""
        super().reset()
        for entry in self._joint.run(lambda: [*self._entries.values()]):
            for gate in entry.gates:
                gate.reset()

    @override
    def snapshot(self) -> dict[str, Any]:
        return super().snapshot() | {"keys": len(self)}

    @override
    def configure(self) -> None:
        self._key, self._max_keys = self.key, self.max_keys
        self._sweep_at = 0.0

    @override
    def _join(self, plan: Plan) -> None:
        plan.choosers.append(self._gates_for)

    @override
    def _obstacle(self, form: Form) -> str | None:
        return "PerKey, which needs arguments," if form == "a block" else None

    def _gates_for(self, call: Call) -> tuple[Gate, ...]:
        try:
            key = self._key(*call.args, **call.kwargs)
            if type(key) is not str:
                _checked(key)
            call.cleanups += (partial(self._joint.run, self._let_go, key, call),)
            return (self._joint.run(self._use, key, call, None) or self._entry(key, call)).gates
        except Exception as error:
            blame(error, f"the key or build of {title(self, call.target)}")
            raise

    def _entry(self, key: Hashable, call: Call | None) -> _Entry[G]:
        with self._building:  # So that each key is built once, but not under the gates' lock.
            if (entry := self._joint.run(self._use, key, call, None)) is None:
                entry = _Entry(self.build(key))
                for gate in entry.gates:
                    self._joint.join(gate._joint)
                self._joint.run(self._use, key, call, entry)
        return entry

    def _use(self, key: Hashable, call: Call | None, new: _Entry[G] | None) -> _Entry[G] | None:
        entry = self._entries.get(key) if new is None else self._entries.setdefault(key, new)
        if entry is not None:
            self._resting.pop(key, None)
            if call is None:
                self._let_go(key, None)
            else:
                entry.calls.add(call)
                if new is not None:
                    self._trim()
        return entry

    def _let_go(self, key: Hashable, call: Any) -> None:
        if (entry := self._entries.get(key)) is not None:
            entry.calls.discard(call)
            if not entry.calls:
                if call is None:
                    self._trim()  # First, so that what is being asked for is not what goes.
                now = self._resting[key] = self._clock.now()
                if call is not None and (
                    now >= self._sweep_at or len(self._entries) > self._max_keys
                ):
                    self._trim()

    def _live(self) -> dict[Hashable, _Entry[G]]:
        self._joint.run(self._trim, True)
        return self._entries

    def _trim(self, sweep: bool = False) -> None:
        while len(self._entries) > self._max_keys and self._resting:
            self._entries.pop(self._resting.popitem(last=False)[0], None)
        now = self._clock.now()
        if sweep or now >= self._sweep_at:
            self._sweep_at = now + _REST / 4
            idle = []
            for key, since in self._resting.items():
                if now - since < _REST:
                    break
                if self._entries[key].is_idle():
                    idle.append(key)
            for key in idle:
                del self._resting[key], self._entries[key]

    @override
    def forget(self) -> None:
        self._resting = OrderedDict.fromkeys(self._resting, self._clock.now())
        self._sweep_at = 0.0

    @override
    def _time_changed(self, virtual: bool) -> None:
        super()._time_changed(virtual)
        if not virtual:
            self._joint.run(self._drop_virtual_keys)

    def _drop_virtual_keys(self) -> None:
        for key in list(self._resting):
            entry = self._entries[key]
            if entry.is_virtual and not any(gate._updates for gate in entry.gates):
                del self._resting[key], self._entries[key]

    @override
    def _after_fork(self) -> None:
        super()._after_fork()
        self._building = threading.RLock()
        for key, entry in self._entries.items():
            entry.calls.clear()
            self._resting.setdefault(key, self._clock.now())


def _checked(key: Any) -> Hashable:
    try:
        hash(key)
    except TypeError:
        raise TypeError(
            f"a key must be hashable, such as a string or a tuple, not a {type(key).__name__}"
        ) from None
    if key != key:
        raise ValueError("a key must be equal to itself, which NaN is not")
    return key  # type: ignore[no-any-return]
