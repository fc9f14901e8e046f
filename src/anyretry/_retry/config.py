"""Settings as people type them in a shell, a `.env` file or TOML."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any, NamedTuple, TypeVar

from anyretry._retry.fields import FIELDS, check_setting
from anyretry._retry.peers import advice_for
from anyretry._retry.settings import Settings

S = TypeVar("S", bound=Settings)

_LONGEST = 200
_PARSERS = {name: field.parse for name, field in FIELDS.items() if field.parse is not None}


class Entry(NamedTuple):
    source: str  # The key as it was written, for messages.
    setting: str
    value: Any


def mapping_entries(mapping: Mapping[str, Any]) -> Iterator[Entry]:
    if not isinstance(mapping, Mapping):
        raise TypeError(f"from_mapping takes a mapping, not a {type(mapping).__name__}")
    return (Entry(str(key), _plain(str(key)), value) for key, value in mapping.items())


def prefixed_entries(variables: Mapping[str, str], prefix: str) -> Iterator[Entry]:
    if not isinstance(prefix, str) or not (stem := _plain(prefix).removesuffix("_")):
        raise ValueError(f"from_env needs a prefix, such as 'DB_RETRY', not {prefix!r}")
    for entry in mapping_entries(variables):
        if entry.setting.startswith(f"{stem}_"):
            yield entry._replace(setting=entry.setting[len(stem) + 1 :])


def build(cls: type[S], entries: Iterable[Entry], defaults: Mapping[str, Any]) -> S:
    read: dict[str, Entry] = {}
    for source, setting, raw in entries:
        try:
            if setting not in _PARSERS:
                raise ValueError(f"no such setting can be read; {advice_for(setting, _PARSERS)}")
            if (raw := _tidy(raw, has_comments=setting != "name")) is None:
                continue
            value = check_setting(setting, _PARSERS[setting](raw) if isinstance(raw, str) else raw)
        except (TypeError, ValueError) as error:
            where = "" if str(error).startswith(f"{source} ") else f"{source[:_LONGEST]}: "
            raise type(error)(f"{where}{error}") from None
        first = read.setdefault(setting, Entry(source, setting, value))
        if first.value != value:
            raise ValueError(f"{first.source} and {source} disagree; keep one")
    try:
        return cls(**{**defaults, **{setting: entry.value for setting, entry in read.items()}})
    except ValueError as error:  # Settings that are fine apart, but not together.
        if sources := [entry.source for setting, entry in read.items() if setting in str(error)]:
            raise ValueError(f"{' and '.join(sources)}: {error}") from None
        raise


def _plain(key: str) -> str:
    return key.strip().lower().replace("-", "_")


def _tidy(value: object, *, has_comments: bool) -> object:
    """Strip spaces, and the quotes and comments that `docker --env-file` leaves on."""
    if isinstance(value, float) and value.is_integer():  # Some JSON writers give 5.0 for 5.
        return int(value)
    if not isinstance(value, str):
        return value
    if len(value) > _LONGEST:
        raise ValueError(f"the value is longer than {_LONGEST} characters")
    if has_comments:
        value = value.partition("#")[0]
    return value.strip().strip("'\"").strip() or None
