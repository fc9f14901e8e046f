"""Settings as people type them in a shell, a `.env` file or TOML."""

import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, NamedTuple, TypeAlias, TypeVar

from anyretry._retry.fields import FIELDS, check_setting
from anyretry._retry.peers import advice_for
from anyretry._retry.sections import SECTIONS, Section
from anyretry._retry.settings import Settings
from anyretry._values.parsing import LONGEST_TEXT

S = TypeVar("S", bound=Settings)

_PARSERS = {name: field.parse for name, field in FIELDS.items() if field.parse is not None}


class Entry(NamedTuple):
    source: str  # The key as it was written, for messages.
    key: str
    value: Any


Table: TypeAlias = dict[str, Entry]  # By the setting's name.


def mapping_entries(mapping: Mapping[str, Any]) -> Iterator[Entry]:
    if not isinstance(mapping, Mapping):
        raise TypeError(f"from_mapping takes a mapping, not a {type(mapping).__name__}")
    for source, value in mapping.items():
        key = _plain(str(source))
        if key in SECTIONS and isinstance(value, Mapping):
            # A table reads as the variables would. If it sets nothing, it is a switch.
            inner = [Entry(f"{source}.{n}", f"{key}_{_plain(str(n))}", value[n]) for n in value]
            yield from inner or [Entry(str(source), key, True)]
        else:
            yield Entry(str(source), key, value)


def prefixed_entries(variables: Mapping[str, str], prefix: str) -> Iterator[Entry]:
    if not isinstance(prefix, str) or not (stem := _plain(prefix).removesuffix("_")):
        raise ValueError(f"from_env needs a prefix, such as 'DB_RETRY', not {prefix!r}")
    for entry in mapping_entries(variables):
        if entry.key.startswith(f"{stem}_"):
            yield entry._replace(key=entry.key[len(stem) + 1 :])


def build(cls: type[S], entries: Iterable[Entry], defaults: Mapping[str, Any]) -> S:
    own, tables = _read(entries)
    settings = {**defaults, **_values(own)}
    for section, table in tables.items():
        _apply(section, table, settings)
    try:
        return cls(**settings)
    except ValueError as error:  # Settings that are fine apart, but not together.
        if sources := [entry.source for name, entry in own.items() if name in str(error)]:
            raise ValueError(f"{' and '.join(sources)}: {error}") from None
        raise


def _read(entries: Iterable[Entry]) -> tuple[Table, dict[Section, Table]]:
    """Check each entry, and sort them into the policy's own and each section's."""
    own: Table = {}
    tables: dict[Section, Table] = {}
    for source, key, raw in entries:
        with _blaming(source):
            section, name = _place_of(key)
            if (raw := _tidy(raw, has_comments=name != "name")) is None:
                continue
            if section is not None:
                values = dict(section.read(name, raw))
            else:
                parsed = _PARSERS[name](raw) if isinstance(raw, str) else raw
                values = {name: check_setting(name, parsed)}
        table = own if section is None else tables.setdefault(section, {})
        for name, value in values.items():
            first = table.setdefault(name, Entry(source, name, value))
            if first.value != value:
                raise ValueError(f"{first.source} and {source} disagree; keep one")
    return own, tables


def _place_of(key: str) -> tuple[Section | None, str]:
    key = re.sub(r"[_.\s]+", "_", key).strip("_")  # Other tools nest with `.` or `__`.
    if key in _PARSERS:
        return None, key
    for kind, section in SECTIONS.items():
        if f"{key}_".startswith(f"{kind}_"):
            section.check_key(name := key[len(kind) + 1 :])
            return section, name
    nested = [f"{kind}_{name}" for kind, it in SECTIONS.items() for name in it.settings]
    known = [*_PARSERS, *SECTIONS, *nested]
    raise ValueError(f"no such setting can be read; {advice_for(key, known)}")


def _apply(section: Section, table: Table, settings: dict[str, Any]) -> None:
    name = check_setting("name", settings.get("name"))
    budget = check_setting("budget", settings.get("budget"))
    guards = check_setting("guards", settings.get("guards", ()))
    with _blaming(" and ".join(dict.fromkeys(entry.source for entry in table.values()))):
        if section.kind == "budget":
            budgets = section.applied(_values(table), [budget] if budget else [], name)
            settings["budget"] = budgets[0] if budgets else None
        else:
            settings["guards"] = section.applied(_values(table), guards, name)


def _values(table: Table) -> dict[str, Any]:
    return {name: entry.value for name, entry in table.items()}


@contextmanager
def _blaming(source: str) -> Iterator[None]:
    try:
        yield
    except (TypeError, ValueError) as error:
        where = "" if str(error).startswith(f"{source} ") else f"{source[:LONGEST_TEXT]}: "
        raise type(error)(f"{where}{error}") from None


def _plain(key: str) -> str:
    return key.strip().lower().replace("-", "_")


def _tidy(value: object, *, has_comments: bool) -> object:
    """Strip spaces, and the quotes and comments that `docker --env-file` leaves on."""
    if isinstance(value, float) and value.is_integer():  # Some JSON writers give 5.0 for 5.
        return int(value)
    if not isinstance(value, str):
        return value
    if len(value) > LONGEST_TEXT:
        raise ValueError(f"the value is longer than {LONGEST_TEXT} characters")
    if has_comments:
        value = value.partition("#")[0]
    return value.strip().strip("'\"").strip() or None
