"""What reaches a log, and how often."""

import logging
import pickle
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import pytest
import structlog

from anyretry import Policy, add_listener, log_to
from anyretry._events import repeats
from anyretry.testing import VirtualClock, virtual_time
from tests.support.ways import HTTPError, Script

SLOW = Policy(attempts=6, base_delay=4, max_delay=4, name="slow")


def fail(policy=SLOW, error=ConnectionError):
    with suppress(Exception):
        policy.call(Script(error))


def refuse(name="api", **settings):
    fail(Policy(name=name, **settings), HTTPError(429, retry_after="600"))


def told(caplog):
    return [
        (record.levelname, record.retry_reason or record.retry_kind) for record in caplog.records
    ]


def test_a_long_call_warns_of_its_next_retry_and_of_giving_up(way, caplog, retry_clock):
    with pytest.raises(ConnectionError):
        way.call(SLOW, Script(ConnectionError))
    assert told(caplog) == [("WARNING", "retry"), ("WARNING", "exhausted")]
    assert caplog.records[0].message.endswith("retrying in 4 s, having slept 12 s")


def test_ten_seconds_is_not_yet_long_and_a_recovery_is_no_warning(caplog, retry_clock):
    fail(SLOW.replace(attempts=3, base_delay=5, max_delay=5))
    SLOW.call(Script(*[ConnectionError] * 3, "ok"))
    assert told(caplog) == []


def test_a_long_call_warns_whatever_ends_it(caplog, retry_clock):
    with suppress(KeyError):
        SLOW.call(Script(*[ConnectionError] * 3, KeyError))
    assert told(caplog) == [("WARNING", "permanent")]


def test_like_warnings_come_once_a_minute_with_a_count(caplog, retry_clock):
    for _ in range(13):
        refuse()
        retry_clock.advance(10)
    assert [record.retry_held_back for record in caplog.records] == [0, 5, 5]
    assert "5 more like this" in caplog.records[1].message


def test_a_warning_that_is_held_back_is_still_there_at_info(caplog, retry_clock):
    caplog.set_level(logging.INFO, "anyretry")
    refuse()
    refuse()
    assert told(caplog) == [("WARNING", "hint_too_long"), ("INFO", "hint_too_long")]


def test_another_name_or_reason_is_not_held_back(caplog, retry_clock):
    refuse("slow")
    refuse("other")
    fail()
    assert len(caplog.records) == 4


def test_threads_share_one_warning(caplog):
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(refuse, ["api"] * 200))
    assert len(caplog.records) == 1


def test_no_clock_holds_back_a_warning_on_another(caplog):
    for _ in range(2):
        with virtual_time():
            refuse()
        refuse(clock=VirtualClock())
    assert len(caplog.records) == 4
    refuse()
    with virtual_time():
        refuse()
    refuse()
    assert len(caplog.records) == 6


def test_a_policys_own_clock_tells_the_minute(caplog):
    clock = VirtualClock()
    for seconds in 59, 1, 0:
        refuse(clock=clock)
        clock.advance(seconds)
    assert [record.retry_held_back for record in caplog.records] == [0, 1]


def test_made_up_names_take_bounded_memory(caplog, retry_clock, monkeypatch):
    monkeypatch.setattr(repeats, "_MOST_KINDS", 3)
    for name in "abcdda":
        refuse(name)
    assert [record.retry_name for record in caplog.records] == list("abcda")


def test_log_to_writes_every_retry_and_giving_up(way, caplog, retry_clock):
    policy = Policy(on_event=log_to(logging.getLogger("app")), name="50% {of} it")
    for _ in range(2):
        with pytest.raises(ConnectionError):
            way.call(policy, Script(ConnectionError("hunter2")))
    way.call(policy, Script(ConnectionError, "ok"))
    kinds = ["retry", "retry", "exhausted"] * 2 + ["retry"]
    assert told(caplog) == [("WARNING", kind) for kind in kinds]
    assert {record.name for record in caplog.records} == {"app"}
    assert caplog.messages[0].startswith("50% {of} it: attempt 1 failed with ConnectionError")
    assert "hunter2" not in caplog.text


@pytest.mark.parametrize("level", [logging.ERROR, "error", " ERROR "])
def test_log_to_takes_a_level_and_an_adapter(caplog, level):
    fail(
        Policy(attempts=1, on_event=log_to(logging.LoggerAdapter(logging.getLogger("app")), level))
    )
    assert [record.levelname for record in caplog.records] == ["ERROR"]


def test_log_to_takes_a_structlog_logger(retry_clock):
    with structlog.testing.capture_logs() as lines:
        remove = add_listener(log_to(structlog.get_logger()))
        fail(Policy(attempts=2))
        remove()
    assert [(line["log_level"], line["extra"]["retry_kind"]) for line in lines] == [
        ("warning", "retry"),
        ("warning", "gave_up"),
    ]


def test_a_policy_with_log_to_can_be_pickled():
    policy = Policy(on_event=log_to(logging.getLogger("app")))
    assert pickle.loads(pickle.dumps(policy)) == policy


def test_log_to_refuses_mistakes():
    with pytest.raises(TypeError, match="getLogger"):
        log_to("app")
    with pytest.raises(ValueError, match=r"level must be one of .*'warning'"):
        log_to(logging.getLogger("app"), "loud")
    with pytest.raises(TypeError, match=r"on_event=log_to\(logger\)"):
        Policy(on_event=logging.getLogger("app"))
