import sys
from http import HTTPStatus
from types import SimpleNamespace

import pytest

from anyretry import CircuitOpen, Policy, Rejected, is_safe_to_repeat, is_transient
from anyretry._classify.matcher import Matcher


class StatusError(Exception):
    def __init__(self, status):
        self.response = SimpleNamespace(status_code=status, headers={})


def raised_from(cause):
    error = LookupError("the user's own")
    error.__cause__ = cause
    return error


def group(*members):
    return ExceptionGroup("several", members)


@pytest.mark.parametrize(
    ("conditions", "error", "reason"),
    [
        (500, StatusError(500), "status"),
        (HTTPStatus.CONFLICT, raised_from(StatusError(409)), "status"),
        (500, StatusError(501), None),
        (500, ValueError(500), None),
        ((is_transient, StatusError, 503), StatusError(503), "status"),
        ((is_transient, StatusError), StatusError(503), "user"),
        ((is_transient, lambda error, attempt: attempt == 2), StatusError(503), "user"),
        ((is_safe_to_repeat, is_transient, 500), StatusError(429), "transient"),
        (is_safe_to_repeat, StatusError(429), "safe"),
        (is_safe_to_repeat, StatusError(504), None),
        (500, group(StatusError(500), group(StatusError(500))), "status"),
        (500, group(StatusError(500), KeyError()), None),
        (500, raised_from(group(StatusError(500), KeyError())), None),
        ((is_transient, OSError), group(TimeoutError(), TimeoutError()), "user"),
        ((is_transient, KeyError), group(KeyError(), TimeoutError()), "transient"),
    ],
)
def test_why_an_error_matches(conditions, error, reason):
    matcher = Matcher("retry_on", conditions)
    assert matcher.reason(error, 2) == reason
    assert matcher.matches(error, 2) is (reason is not None)


def test_a_predicate_is_asked_once():
    asked = []
    error = TimeoutError()
    assert Matcher("on", (is_transient, asked.append)).reason(error, 1) == "transient"
    assert asked == [error]


@pytest.mark.parametrize(
    ("conditions", "named"),
    [
        (CircuitOpen, True),
        ((OSError, Rejected), True),
        (Exception, False),
        (BaseException, False),
        (lambda error: True, False),
    ],
)
def test_only_a_narrow_class_names_an_error(conditions, named):
    assert Matcher("retry_on", conditions).names(CircuitOpen) is named


@pytest.mark.parametrize(
    ("status", "error"), [(3, ValueError), (600, ValueError), (True, TypeError)]
)
def test_a_number_must_be_a_status(status, error):
    with pytest.raises(error, match="HTTP status"):
        Policy(retry_on=(is_transient, status))


def test_a_predicate_may_name_a_type_that_only_a_type_checker_imports():
    annotation = "Missing" if sys.version_info >= (3, 14) else "'Missing'"
    names = {}
    exec(f"def is_second(error: {annotation}, attempt: int): return attempt == 2", names)
    assert Matcher("retry_on", names["is_second"]).matches(KeyError(), 2)
