"""Events and guards as OpenTelemetry metrics and span events. Needs the ``otel`` extra."""

from collections.abc import Callable, Iterator
from functools import partial
from importlib.metadata import version

from opentelemetry import metrics, trace

from anyretry._events.event import Event
from anyretry._events.listeners import add_listener
from anyretry._metrics import DELAY_BUCKETS, DELAYS, EVENTS, GAUGES, Measurer

__all__ = ["instrument"]

_instrumented: dict[Callable[[], None], metrics.MeterProvider | None] = {}


def instrument(meter_provider: metrics.MeterProvider | None = None) -> Callable[[], None]:
    """Record every event as a metric and on the current span, and every named guard as gauges.

    Return a function that undoes it. A second call for the same provider changes nothing.

    :param meter_provider: By default, the global one.
    """
    if earlier := _undo_for(meter_provider):
        return earlier
    meter = metrics.get_meter("anyretry", version("anyretry"), meter_provider)
    measurer = Measurer()
    events = meter.create_counter(*EVENTS)
    delays = {
        kind: meter.create_histogram(*metric, explicit_bucket_boundaries_advisory=DELAY_BUCKETS)
        for kind, metric in DELAYS.items()
    }

    def observe(figure: str, options: object) -> Iterator[metrics.Observation]:
        # A meter keeps a gauge's first callback for good, so this one serves any later call too.
        if _undo_for(meter_provider):
            for labels, value in measurer.gauges()[figure]:
                yield metrics.Observation(value, labels)

    for figure, (name, unit, description) in GAUGES.items():
        meter.create_observable_gauge(name, [partial(observe, figure)], unit, description)

    def record(event: Event) -> None:
        labels = measurer.labels(event)
        events.add(1, labels)
        details: dict[str, str | float] = {**labels, "anyretry.attempt": event.attempt}
        if event.delay is not None:
            details["anyretry.delay"] = event.delay
            if event.kind in delays:
                delays[event.kind].record(event.delay, labels)
        trace.get_current_span().add_event(f"anyretry.{event.kind}", details)

    def undo() -> None:
        stop_listening()
        _instrumented.pop(undo, None)

    stop_listening = add_listener(record)
    _instrumented[undo] = meter_provider
    return undo


def _undo_for(provider: metrics.MeterProvider | None) -> Callable[[], None] | None:
    default = metrics.get_meter_provider()  # Which may have been set since.
    for undo, other in _instrumented.copy().items():
        if (other or default) is (provider or default):
            return undo
    return None
