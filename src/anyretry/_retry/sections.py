"""The sections of a configuration, each of which adds, changes or removes one guard."""

import copy
import pkgutil
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import cached_property
from typing import Any

from anyretry._admission.stateful import Setting, Stateful
from anyretry._values import checks, parsing
from anyretry._values.callables import signature_of

_SWITCH = ""  # Among a section's values: whether it is on, or `_ONE`.
_ONE = object()  # The text "1", which might be a switch or a number.
_CODE_ONLY = ("actual_cost", "clock", "cost", "failure_on", "store")
_SHARES = ("failure_rate", "ratio")
_RATE = re.compile(r"(.+?)(?:/|\sper\s)\s*(.+)", re.IGNORECASE)


class Section:
    def __init__(self, kind: str, class_name: str) -> None:
        self.kind, self._class_name = kind, class_name

    @cached_property
    def _class(self) -> type[Stateful]:
        return pkgutil.resolve_name(f"anyretry:{self._class_name}")  # type: ignore[no-any-return]

    @cached_property
    def settings(self) -> dict[str, Setting[Any]]:
        names = list(signature_of(self._class.__init__).parameters)[1:]
        return {name: getattr(self._class, name) for name in names if name not in _CODE_ONLY}

    @cached_property
    def _main(self) -> str | None:
        """Name the setting that has no default, for which the section's own value may stand."""
        first = list(signature_of(self._class.__init__).parameters.values())[1]
        return first.name if first.default is first.empty else None

    def check_key(self, name: str) -> None:
        if name in _CODE_ONLY and hasattr(self._class, name):
            given = f"a {self._class_name}({name}=...)"
            raise ValueError(f"{name} cannot be read; put {given} among the defaults")
        if name in ("enabled", "enable", "disabled"):
            raise ValueError(
                f"no such setting can be read; set {self.kind} itself to true or false"
            )
        if name and name not in self.settings:
            raise ValueError(f"no such setting can be read; {checks.nearest(name, self.settings)}")

    def read(self, name: str, raw: object) -> Iterator[tuple[str, object]]:
        """Give the checked settings that one entry makes. With no name, it is the section's own."""
        if not name:
            if (switch := self._switch(raw)) is not None:
                yield _SWITCH, switch
                return
            if (main := self._main) is None:
                raise ValueError(f"expected true, false or a table of settings, not {raw!r}")
            name = main
        if name == "rate" and isinstance(raw, str) and (match := _RATE.fullmatch(raw)):
            raw, per = match[1].strip(), match[2]
            yield from self.read("per", per)
        setting = self.settings[name]
        yield name, _from_text(setting, raw) if isinstance(raw, str) else setting.check(raw)

    def _switch(self, raw: object) -> object:
        if raw is not True and raw in (1, "1") and self._main:
            return _ONE if raw == "1" else None
        word = str(raw).lower()
        return False if parsing.is_no_limit(word) else parsing.SWITCHES.get(word)

    def applied(
        self, values: dict[str, Any], defaults: Sequence[Stateful], policy_name: str | None
    ) -> list[Stateful]:
        """Give the guards that result from these values. The defaults stay as they are."""
        like = [guard for guard in defaults if guard.kind == self.kind]
        if len(like) > 1:
            raise ValueError(
                f"the defaults hold {len(like)} {self._class_name} guards, so it is unclear which "
                "is meant; configure at most one of a kind, and add the others with replace()"
            )
        changes = dict(values)
        if (switch := changes.pop(_SWITCH, True)) is False:
            return [guard for guard in defaults if guard not in like]
        if switch is _ONE and self._main not in changes:
            raise ValueError(
                f"1 could be a switch or a number; write true, or set {self.kind}_{self._main}"
            )
        if like:
            return [self._changed(it, changes) if it in like else it for it in defaults]
        if self._main and self._main not in changes:
            raise ValueError(f"a new {self._class_name} needs {self.kind}_{self._main}")
        # Only a guard with a name shows in snapshots and metrics.
        return [*defaults, self._class(**{"name": policy_name} | changes)]

    def _changed(self, guard: Stateful, changes: dict[str, Any]) -> Stateful:
        if not changes:
            return guard
        if type(guard) is self._class:
            return self._class(**guard._settings | changes)
        fresh = copy.copy(guard)  # A subclass, whose constructor may take anything.
        fresh.update(**changes)
        return fresh


def _from_text(setting: Setting[Any], text: str) -> object:
    """Read what the text looks like, and leave it to the setting's own check to accept that."""
    value: object = text
    if setting.name == "name":
        return setting.check(text)
    if parsing.is_no_limit(text):
        with suppress(TypeError):
            return setting.check(None)
    elif setting.name == "per" and text.isalpha():
        with suppress(ValueError):
            value = parsing.duration(f"1{text}")
    elif setting.name in _SHARES and text.endswith("%"):
        value = parsing.number(text[:-1]) / 100
    else:
        with suppress(ValueError):
            number = parsing.number(text)
            value = int(number) if number.is_integer() else number
    try:
        return setting.check(value)
    except TypeError as error:  # Text is the right type for anything.
        raise ValueError(str(error)) from None


SECTIONS = {
    kind: Section(kind, class_name)
    for kind, class_name in {
        "breaker": "CircuitBreaker",
        "rate_limit": "RateLimit",
        "bulkhead": "Bulkhead",
        "timeout": "Timeout",
        "hedge": "Hedge",
        "adaptive_rate": "AdaptiveRate",
        "adaptive_bulkhead": "AdaptiveBulkhead",
        "budget": "RetryBudget",
    }.items()
}
