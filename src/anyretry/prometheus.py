"""Events and guards as Prometheus metrics. Needs the ``prometheus`` extra.

The names are those that OpenTelemetry's would be exported under, so one dashboard serves both.
"""

from collections.abc import Callable, Iterator

import prometheus_client
from prometheus_client import CollectorRegistry, Counter, Histogram
from prometheus_client.core import GaugeMetricFamily
from prometheus_client.registry import Collector

from anyretry import _metrics
from anyretry._events.event import Event
from anyretry._events.listeners import add_listener
from anyretry._values import checks

__all__ = ["instrument"]

_SUFFIXES = {"s": "_seconds", "{call}/s": "_per_second"}
_instrumented: dict[CollectorRegistry, Callable[[], None]] = {}


def instrument(registry: CollectorRegistry | None = None) -> Callable[[], None]:
    """Count every event, and serve every named guard's figures as gauges.

    Return a function that undoes it. A second call for the same registry changes nothing.

    :param registry: By default, the global one.
    """
    given = checks.instance("registry", registry, CollectorRegistry, "CollectorRegistry()")
    chosen = given or prometheus_client.REGISTRY
    if chosen in _instrumented:
        return _instrumented[chosen]
    chosen.register(collector := _Collector())
    stop_listening = add_listener(collector.record)

    def undo() -> None:
        if _instrumented.get(chosen) is undo:
            del _instrumented[chosen]
            stop_listening()
            chosen.unregister(collector)

    _instrumented[chosen] = undo
    return undo


class _Collector(Collector):
    def __init__(self) -> None:
        self._measurer = _metrics.Measurer()
        labels = [_plain(label) for label in _metrics.EVENT_LABELS]
        self._events = Counter(*_heading(_metrics.EVENTS), labels, registry=None)
        self._delays = {
            kind: Histogram(*_heading(it), labels, registry=None, buckets=_metrics.DELAY_BUCKETS)
            for kind, it in _metrics.DELAYS.items()
        }

    def record(self, event: Event) -> None:
        labels = self._measurer.labels(event)
        values = [labels.get(label, "") for label in _metrics.EVENT_LABELS]
        self._events.labels(*values).inc()
        if event.delay is not None and event.kind in self._delays:
            self._delays[event.kind].labels(*values).observe(event.delay)

    def collect(self) -> Iterator[prometheus_client.Metric]:
        for metric in self._events, *self._delays.values():
            yield from metric.collect()
        for figure, series in self._measurer.gauges().items():
            family = GaugeMetricFamily(*_heading(_metrics.GAUGES[figure]))
            for labels, value in series:
                plain = {_plain(label): str(text) for label, text in labels.items()}
                family.add_sample(family.name, plain, value)
            yield family

    describe = collect  # From which a registry learns the names, to filter a scrape by them.


def _heading(metric: _metrics.Metric) -> tuple[str, str]:
    return _plain(metric.name) + _SUFFIXES.get(metric.unit, ""), metric.description


def _plain(name: str) -> str:
    return name.replace(".", "_")
