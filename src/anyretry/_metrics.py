"""What is measured, and under which labels. `otel` and `prometheus` only pass it on."""

import math
from collections.abc import Iterator
from numbers import Real
from typing import Any, NamedTuple, TypeAlias

from anyretry._admission.stateful import Stateful, named_guards
from anyretry._events.event import Event, error_type, http_status
from anyretry._events.log import logger

Labels: TypeAlias = dict[str, str | int]


class Metric(NamedTuple):
    name: str
    unit: str
    description: str


EVENTS = Metric("anyretry.events", "{event}", "Retries, give-ups and guards' actions.")
EVENT_LABELS = (
    *("anyretry.event.kind", "anyretry.name", "anyretry.reason"),
    *("error.type", "http.response.status_code"),
)
DELAYS = {  # By the kind of event.
    "retry": Metric("anyretry.retry.delay", "s", "The sleep before each retry."),
    "waited": Metric("anyretry.queue.wait", "s", "The time that a call queued in a guard."),
}
DELAY_BUCKETS = (0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60)
GAUGES = {  # By the figure in a snapshot.
    figure: Metric(f"anyretry.guard.{figure}", unit, description)
    for figure, unit, description in [
        ("state", "{breaker}", "The breakers that are in each state."),
        ("in_flight", "{call}", "The calls that hold a place."),
        ("limit", "{call}", "The places that there are."),
        ("queued", "{call}", "The calls that are waiting."),
        ("rate", "{call}/s", "The calls, or units of cost, allowed each second."),
        ("paused_for", "s", "What is left of a pause."),
        ("keys", "{key}", "The live keys of a PerKey."),
        ("abandoned", "{thread}", "The threads that a Timeout has left running."),
        ("available", "{retry}", "The retries left in a budget."),
    ]
}

_STATES = ("closed", "open", "half_open")
_MOST_VALUES = 500


class Measurer:
    """Turns events and snapshots into labels and numbers, for one exporter."""

    def __init__(self) -> None:
        # Apart, so that a flood of one sort leaves the others their names.
        self._names, self._error_types, self._guard_names = _Bounded(), _Bounded(), _Bounded()
        self._broken: set[type] = set()

    def labels(self, event: Event) -> Labels:
        error = None if event.error is None else self._error_types(error_type(event.error))
        values = event.kind, self._names(event.name), event.reason, error, http_status(event)
        return {label: value for label, value in zip(EVENT_LABELS, values, strict=True) if value}

    def gauges(self) -> dict[str, list[tuple[Labels, float]]]:
        """Read every named guard. Those of one kind and name make one series, as they must."""
        series: dict[str, dict[tuple[tuple[str, str], ...], float]] = {it: {} for it in GAUGES}
        for guard in named_guards():
            identity = (
                ("anyretry.guard.kind", str(guard.kind or type(guard).__name__)),
                ("anyretry.name", self._guard_names(str(guard.name))),
            )
            for figure, more, value in self._read(guard):
                so_far = series[figure].get(key := identity + more, 0.0)
                combined = max(so_far, value) if figure == "paused_for" else so_far + value
                series[figure][key] = combined
        return {
            figure: [(dict(key), value) for key, value in values.items()]
            for figure, values in series.items()
        }

    def _read(self, guard: Stateful) -> list[tuple[str, tuple[tuple[str, str], ...], float]]:
        try:
            return list(_figures(guard.snapshot()))
        except Exception as error:  # A user's own gate must not cost the others their metrics.
            if (cls := type(guard)) not in self._broken:
                self._broken.add(cls)
                logger.error(
                    "%s has no metrics: reading its snapshot() raised %s",
                    cls.__qualname__,
                    error_type(error),
                )
            return []


def _figures(snapshot: dict[str, Any]) -> Iterator[tuple[str, tuple[tuple[str, str], ...], float]]:
    for figure in GAUGES:
        value = snapshot.get(figure)
        if figure == "state":
            if isinstance(value, str) and value in _STATES:
                for state in _STATES:
                    yield figure, (("anyretry.state", state),), float(value == state)
        elif isinstance(value, Real) and math.isfinite(value):
            yield figure, (), float(value)


class _Bounded:
    """Keeps names that are made up at run time from making a time series each."""

    def __init__(self) -> None:
        self._seen: set[str] = set()

    def __call__(self, value: str) -> str:
        if len(self._seen) < _MOST_VALUES:
            self._seen.add(value)
        if value not in self._seen:
            return "_OTHER"
        # A name made from a file's may hold a lone surrogate, which no exporter can encode.
        return value.encode(errors="backslashreplace").decode()
