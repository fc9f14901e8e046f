import dataclasses
import logging

import httpx
import pytest
from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.metrics.export import InMemoryMetricReader
from opentelemetry.sdk.trace import TracerProvider

from anyretry import CircuitBreaker, Policy, add_listener, fallback, otel, retrying
from tests.support.ways import HTTPError, Script

pytestmark = pytest.mark.usefixtures("retry_clock")


@pytest.fixture(autouse=True)
def every_record(caplog):
    caplog.set_level(logging.DEBUG, "anyretry")


@pytest.fixture
def reader():
    reader = InMemoryMetricReader()
    undo = otel.instrument(MeterProvider(metric_readers=[reader]))
    yield reader
    undo()


def points(reader, name):
    [scope] = reader.get_metrics_data().resource_metrics[0].scope_metrics
    return next(metric.data.data_points for metric in scope.metrics if metric.name == name)


def test_one_event_is_one_record_with_fields(way, caplog):
    way.call(Policy(name="api %s {x}"), Script(HTTPError(503), "ok"))
    retry, recovered = caplog.records
    assert retry.message == (
        "api %s {x}: attempt 1 failed with tests.support.ways.HTTPError (HTTP 503); "
        "retrying in 0.2 s"
    )
    assert (retry.retry_kind, retry.retry_status, retry.retry_delay) == ("retry", 503, 0.2)
    assert (retry.levelname, recovered.levelname, recovered.retry_attempt) == ("INFO", "INFO", 2)


@pytest.mark.parametrize(
    ("error", "level", "words"),
    [
        (KeyError(), "DEBUG", "permanent"),
        (HTTPError(429, retry_after="600"), "WARNING", "max_delay"),
        (ConnectionError(), "INFO", "exhausted"),
    ],
)
def test_levels(caplog, error, level, words):
    with pytest.raises(type(error)):
        Policy().call(Script(error))
    assert caplog.records[-1].levelname == level
    assert words in caplog.records[-1].message


def test_a_name_cannot_forge_a_line(caplog):
    Policy(name="a\nERROR b").call(Script(ConnectionError, "ok"))
    assert "\n" not in caplog.records[0].message


def test_events_name_the_callable_and_its_instance(events):
    class Users:
        @retrying
        def get(self, work):
            return work()

    (users := Users()).get(Script(ConnectionError, "ok"))
    retrying(Script(ConnectionError, "ok"))(users)
    assert [(e.name.split(".")[-1], e.instance) for e in events[1::2]] == [
        ("get", users),
        ("Script", None),
    ]
    with pytest.raises(dataclasses.FrozenInstanceError):
        events[0].kind = "recovered"


def test_a_broken_observer_is_logged_and_the_call_goes_on(way, caplog):
    heard = []
    remove = add_listener(heard.append)
    policy = Policy(on_event=lambda event: int(str(event.error)))
    assert way.call(policy, Script(ConnectionError("hunter" + "2"), "ok")) == "ok"
    remove()
    remove()
    Policy().call(Script(ConnectionError, "ok"))
    assert len(heard) == 2
    assert "raised ValueError" in caplog.text
    assert "hunter2" not in caplog.text


def test_opentelemetry_gets_metrics_and_span_events(runtime, reader):
    with TracerProvider().get_tracer("test").start_as_current_span("request") as span:
        runtime.call(retrying(name="db"), Script(HTTPError(503), HTTPError(503), "ok"))
    assert [(event.name, event.attributes["anyretry.attempt"]) for event in span.events] == [
        ("anyretry.retry", 1),
        ("anyretry.retry", 2),
        ("anyretry.recovered", 3),
    ]
    retries, recoveries = points(reader, "anyretry.events")
    assert (retries.value, recoveries.value) == (2, 1)
    assert retries.attributes == {
        "anyretry.event.kind": "retry",
        "anyretry.name": "db",
        "error.type": "tests.support.ways.HTTPError",
        "http.response.status_code": 503,
    }
    assert points(reader, "anyretry.retry.delay")[0].sum == pytest.approx(0.6)


def test_made_up_names_make_a_bounded_number_of_series(reader):
    for n in range(600):
        Policy(name=f"user {n}").call(Script(ConnectionError, "ok"))
    assert len(points(reader, "anyretry.retry.delay")) == 501


def test_no_secret_reaches_a_log_a_metric_or_a_span(runtime, reader, caplog, events):
    request = httpx.Request("GET", "http://user:hunter2@127.0.0.1/?key=hunter2")
    response = httpx.Response(503, request=request, text="hunter2")
    work = Script(response.raise_for_status, response, ConnectionError("hunter2"))

    def decorate(fn):
        guards = [CircuitBreaker(min_calls=3)]
        return fallback(Script("hunter2"))(retrying(retry_on_result=bool, guards=guards)(fn))

    with TracerProvider().get_tracer("test").start_as_current_span("request") as span:
        for _ in range(2):
            runtime.call(decorate, work, "hunter2", password="hunter2")
    told = [[vars(r) for r in caplog.records], reader.get_metrics_data().to_json(), span.to_json()]
    assert len(caplog.records) == len(span.events) == len(events) > 5
    assert "hunter2" not in str([told, events])


def test_a_successful_result_is_not_looked_into(caplog):
    Policy().call(Script(ConnectionError, httpx.Response(417)))
    assert caplog.records[-1].retry_status is None
