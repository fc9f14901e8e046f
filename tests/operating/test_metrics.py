"""Each test runs on both exporters, as Prometheus would see them."""

import gc
import math
import re
from contextlib import suppress
from weakref import WeakValueDictionary

import pytest
from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.metrics.export import InMemoryMetricReader
from prometheus_client import CollectorRegistry, generate_latest
from prometheus_client.parser import text_string_to_metric_families

from anyretry import (
    Bulkhead,
    BulkheadFull,
    CircuitBreaker,
    PerKey,
    Policy,
    RateLimit,
    RetryBudget,
    Timeout,
    otel,
    prometheus,
)
from anyretry.guards import Gate
from tests.support.processes import ROOT, python
from tests.support.ways import HTTPError, Script

pytestmark = pytest.mark.usefixtures("retry_clock")

MANUAL = (ROOT / "docs" / "metrics.md").read_text()
TWINS = dict(re.findall(r"^\| `(anyretry\.\S+)` \| `(\w+)`", MANUAL, re.MULTILINE))


class Exporter:
    def series(self, metric, **wanted):
        return [
            (labels, value)
            for name, labels, value in self.samples()
            if name == metric and wanted.items() <= labels.items()
        ]

    def value(self, metric, name, **wanted):
        [(_, value)] = self.series(metric, anyretry_name=name, **wanted)
        return value


class Prometheus(Exporter):
    def __init__(self):
        self.registry = CollectorRegistry()

    def instrument(self):
        return prometheus.instrument(self.registry)

    def samples(self):
        for family in text_string_to_metric_families(generate_latest(self.registry).decode()):
            for name, labels, value, *_ in family.samples:
                yield name, {label: text for label, text in labels.items() if text}, value


class OpenTelemetry(Exporter):
    def __init__(self):
        self.reader = InMemoryMetricReader()
        self.provider = MeterProvider(metric_readers=[self.reader])

    def instrument(self):
        return otel.instrument(self.provider)

    def samples(self):
        data = self.reader.get_metrics_data()
        for metric in data.resource_metrics[0].scope_metrics[0].metrics if data else ():
            for point in metric.data.data_points:
                name = TWINS[metric.name]
                labels = {key.replace(".", "_"): str(it) for key, it in point.attributes.items()}
                if hasattr(point, "bucket_counts"):
                    yield f"{name}_sum", labels, point.sum
                    yield f"{name}_bucket", labels | {"le": "+Inf"}, point.count
                else:
                    yield name, labels, point.value


@pytest.fixture(params=[Prometheus, OpenTelemetry])
def served(request, monkeypatch):
    # Earlier tests may have left named guards alive.
    monkeypatch.setattr("anyretry._admission.stateful._named", WeakValueDictionary())
    exporter = request.param()
    undo = exporter.instrument()
    yield exporter
    undo()


def test_events_are_counted_and_delays_measured(served):
    limit = RateLimit(1, name="quota")
    Policy(name="db", guards=[limit]).call(Script(HTTPError(503), HTTPError(503), "ok"))
    retry = {
        "anyretry_event_kind": "retry",
        "anyretry_name": "db",
        "error_type": "tests.support.ways.HTTPError",
        "http_response_status_code": "503",
    }
    assert served.series("anyretry_events_total", anyretry_event_kind="retry") == [(retry, 2)]
    assert served.value("anyretry_retry_delay_seconds_sum", "db") == pytest.approx(0.6)
    assert served.value("anyretry_queue_wait_seconds_sum", "quota") == pytest.approx(1.4, abs=0.1)


def test_gauges_follow_the_guards_until_they_are_dropped(served):
    places, breaker = Bulkhead(3, name="a"), CircuitBreaker(name="a")
    assert places(served.value)("anyretry_guard_in_flight", "a") == 1
    assert served.value("anyretry_guard_in_flight", "a") == 0
    assert served.value("anyretry_guard_state", "a", anyretry_state="open") == 0
    breaker.force_open()
    states = served.series("anyretry_guard_state", anyretry_name="a")
    assert {labels["anyretry_state"]: value for labels, value in states} == {
        "closed": 0,
        "open": 1,
        "half_open": 0,
    }
    del places, breaker
    gc.collect()
    assert not served.series("anyretry_guard_limit", anyretry_name="a")


def test_guards_with_one_name_make_one_series(served):
    limits = [RateLimit(60, per="1m", name="twin"), RateLimit(4, name="twin")]
    limits[0].pause(5)
    limits[1].pause(9)
    per_key = PerKey(str, lambda key: CircuitBreaker(name="twin"))
    per_key["hunter2"].force_open()
    assert per_key["b"].state == per_key["c"].state == "closed"
    assert served.value("anyretry_guard_rate_per_second", "twin") == 5
    assert served.value("anyretry_guard_paused_for_seconds", "twin") == pytest.approx(9)
    assert served.value("anyretry_guard_state", "twin", anyretry_state="closed") == 2
    assert "hunter2" not in str(list(served.samples()))


@pytest.mark.parametrize("name", ['a"} 1\nforged{b="\\', "%s {0} é 東京", "007"])
def test_names_stay_text(served, name):
    Policy(name=name, guards=[places := Bulkhead(2, name=name)]).call(Script(TimeoutError, "ok"))
    assert served.value("anyretry_guard_limit", name) == places.limit
    assert served.value("anyretry_events_total", name, anyretry_event_kind="retry") == 1


def test_a_name_that_cannot_be_encoded_is_escaped(served):
    places = Bulkhead(2, name="caf\udce9")
    assert served.value("anyretry_guard_limit", r"caf\udce9") == places.limit


def test_made_up_names_make_a_bounded_number_of_series(served):
    guards = [Bulkhead(1, name=f"user {n}") for n in range(600)]
    for guard in guards:
        with suppress(KeyError):
            Policy(name=guard.name).call(Script(KeyError))
    assert len(served.series("anyretry_events_total")) == 501
    assert served.value("anyretry_events_total", "_OTHER") == 100
    assert len(served.series("anyretry_guard_limit")) == 501
    assert served.value("anyretry_guard_limit", "_OTHER") == 100


class Odd(Gate):
    def __init__(self, figures):
        super().__init__(name="odd")
        self.snapshot = figures


def test_of_a_users_figures_only_the_known_numbers_are_served(served):
    figures = {"limit": "9", "rate": math.nan, "keys": [1], "state": [], 5: 5, "a b": 1}
    gate = Odd(lambda: figures | {"queued": 4, "kind": None, "in_flight": None})
    assert [sample for sample in served.samples() if gate.name in sample[1].values()] == [
        ("anyretry_guard_queued", {"anyretry_guard_kind": "Odd", "anyretry_name": "odd"}, 4)
    ]


@pytest.mark.parametrize("figures", [Script(OSError("hunter2")), list, lambda: {"keys": 10**999}])
def test_a_broken_snapshot_costs_only_its_own_gauges(served, caplog, figures):
    guards = [Odd(figures), Bulkhead(2, name="fine")]
    for _ in range(2):
        assert served.value("anyretry_guard_limit", "fine") == guards[1].limit
    [record] = caplog.records
    assert record.message.startswith("Odd has no metrics")
    assert "hunter2" not in caplog.text


def test_instrumenting_twice_counts_once_and_it_can_be_undone_and_redone(served):
    policy = Policy(name="db", guards=[Bulkhead(2, name="db")])
    undo = served.instrument()
    policy.call(Script(TimeoutError, "ok"))
    assert served.value("anyretry_events_total", "db", anyretry_event_kind="retry") == 1
    undo()
    policy.replace(name="unheard").call(Script(TimeoutError, "ok"))
    assert not served.series("anyretry_guard_limit")
    undo_again = served.instrument()
    undo()
    assert served.value("anyretry_guard_limit", "db") == 2
    assert not served.series("anyretry_events_total", anyretry_name="unheard")
    undo_again()


def test_a_wrong_registry_is_refused():
    with pytest.raises(TypeError, match="registry must be"):
        prometheus.instrument(CollectorRegistry)


def test_neither_exporter_is_imported_unasked():
    check = "import sys, anyretry; print({'prometheus_client', 'opentelemetry'} & set(sys.modules))"
    assert python("-c", check) == "set()\n"


def test_all_that_the_manual_names_is_served(served):
    guards = [RateLimit(1, name="g"), CircuitBreaker(name="g"), places := Bulkhead(1, name="g")]
    guards += [Timeout(60, "cooperative", name="g"), PerKey(str, lambda _: [], name="g")]
    policy = Policy(guards=guards, budget=RetryBudget(name="g"))
    for error in HTTPError(503), KeyError():
        with suppress(type(error)):
            policy.call(Script(error))
    with pytest.raises(BulkheadFull):
        places(policy.call)(print)
    guards[1].force_open()
    with pytest.raises(Exception, match="held open"):
        policy.call(print)

    labels_of = {}
    for name, labels, _ in served.samples():
        labels_of.setdefault(name, set()).update(labels.items())
    assert len(TWINS) == 12
    assert all(name in labels_of or f"{name}_bucket" in labels_of for name in TWINS.values())

    dashboard, alerts = re.findall(r"```(?:promql|yaml)\n(.*?)```", MANUAL, re.DOTALL)
    queries = dashboard.split("\n\n") + alerts.split("- alert:")[1:]
    assert len(queries) == 9
    for query in queries:
        [metric, *_] = metrics = re.findall(r"(?<=\()anyretry_(?:events|guard|queue)_\w+", query)
        assert set(metrics) <= set(labels_of)
        grouped = ", ".join(re.findall(r"by \((.*?)\)", query)).split(", ")
        matched = re.findall(r'(\w+)(=|!=|!~)"(.*?)"', query)
        named = {*grouped, *re.findall(r"\$labels\.(\w+)", query), *(it[0] for it in matched)}
        assert named <= {label for label, _ in labels_of[metric]}
        assert {(label, text) for label, how, text in matched if how != "!~"} <= labels_of[metric]
