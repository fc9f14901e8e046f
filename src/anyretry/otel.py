"""Events as OpenTelemetry metrics and span events. Needs the ``otel`` extra."""

from collections.abc import Callable
from importlib.metadata import version

from opentelemetry import metrics, trace

from anyretry._events.event import Event, error_type, http_status
from anyretry._events.listeners import add_listener

__all__ = ["instrument"]

_MOST_VALUES = 500
_DELAY_BUCKETS = (0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60)


def instrument(meter_provider: metrics.MeterProvider | None = None) -> Callable[[], None]:
    """Record every event as a metric, and on the current span. Return a function that undoes it.

    :param meter_provider: By default, the global one.
    """
    meter = metrics.get_meter("anyretry", version("anyretry"), meter_provider)
    events = meter.create_counter(
        "anyretry.events", unit="{event}", description="Retries, give-ups and guards' actions."
    )
    delays = meter.create_histogram(
        "anyretry.retry.delay",
        unit="s",
        description="The sleep before each retry.",
        explicit_bucket_boundaries_advisory=_DELAY_BUCKETS,
    )
    names: set[str] = set()
    error_types: set[str] = set()

    def record(event: Event) -> None:
        attributes: dict[str, str | float] = {
            "anyretry.event.kind": event.kind,
            "anyretry.name": _bounded(event.name, names),
        }
        if event.reason is not None:
            attributes["anyretry.reason"] = event.reason
        if event.error is not None:
            attributes["error.type"] = _bounded(error_type(event.error), error_types)
        if status := http_status(event):
            attributes["http.response.status_code"] = status

        events.add(1, attributes)
        details: dict[str, str | float] = {"anyretry.attempt": event.attempt}
        if event.delay is not None:
            details["anyretry.delay"] = event.delay
            if event.kind == "retry":
                delays.record(event.delay, attributes)
        trace.get_current_span().add_event(f"anyretry.{event.kind}", attributes | details)

    return add_listener(record)


def _bounded(value: str, seen: set[str]) -> str:
    """Keep names that are made up at run time from making a time series each."""
    if len(seen) < _MOST_VALUES:
        seen.add(value)
    return value if value in seen else "_OTHER"
