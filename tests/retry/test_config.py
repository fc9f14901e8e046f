import tomllib

import pytest

from anyretry import Policy


@pytest.mark.parametrize(
    ("key", "typed", "value"),
    [
        ("attempts", ["5", " 5\r", "+5", '"5"', "05", "5  # checked", 5, 5.0], 5),
        ("attempts", ["none", "Unlimited"], None),
        ("attempts", ["", "  ", '""', None], 3),
        ("max_hint", ["2m", 120], 120),
        ("max_hint", ["unlimited", "None"], None),
        ("max_delay", ["unlimited", " NONE "], None),
        ("max_delay", [None, ""], 5),
        ("min_delay", ["1s", "1000 MS", 1], 1),
        ("jitter", ["1s", " 1 Sec ", "1.0", 1], 1.0),
        ("jitter", ["1", "Yes", True], "full"),
        ("idempotent", ["true", " YES ", True], True),
        ("max_delay", ["90", "90s", "1.5m", "90000MS", " 90 seconds ", "9e1", "0.025h", 90], 90),
        ("base_delay", ["250ms", ".25", "250\N{NO-BREAK SPACE}ms"], 0.25),
        ("max_time", ["NONE", ""], None),
        ("multiplier", ["1.5", 1.5], 1.5),
        ("jitter", ["EQUAL", " equal "], "equal"),
        ("jitter", ["off", "None", "False", False], "none"),
        ("allow_spent_arguments", ["Yes", "1", "TRUE", True], True),
        ("name", [" Orders #2 "], "Orders #2"),
    ],
)
def test_values_as_people_type_them(key, typed, value):
    assert {getattr(Policy.from_mapping({key: text}), key) for text in typed} == {value}


def test_toml_overrides_the_defaults():
    table = tomllib.loads('Max-Delay = "2s"\nattempts = 7')
    policy = Policy.from_mapping(table, attempts=2, retry_on=KeyError)
    assert policy == Policy(attempts=7, max_delay=2, retry_on=KeyError)


@pytest.mark.parametrize("prefix", ["DB_RETRY", "DB_RETRY_", "db-retry"])
def test_the_environment(monkeypatch, prefix):
    monkeypatch.setenv("DB_RETRY_MAX_DELAY", "2s")
    monkeypatch.setenv("db_retry_attempts", "4")
    monkeypatch.setenv("DB_RETRYING", "another program's")
    assert Policy.from_env(prefix) == Policy(max_delay=2, attempts=4)


@pytest.mark.parametrize(
    ("variable", "value", "message"),
    [
        ("X_ATTEMPS", "3", "did you mean attempts"),
        ("X_PASSWORD", "hunter2", "no such setting"),
        ("X_RETRY_ON", "OSError", "no such setting"),
        ("X_ATTEMPTS", "0", "1 or more"),
        ("X_ATTEMPTS", "3.5", "whole number"),
        ("X_MAX_DELAY", "1,5", "such as 250ms"),
        ("X_MAX_DELAY", "5 weeks", "such as 250ms"),
        ("X_MAX_TRIES", "5", "use attempts"),
        ("X_JITTER", "-1s", "0 or more"),
        ("X_MAX_DELAY", "nan", "such as 250ms"),
        ("X_MAX_DELAY", "-1s", "0 or more"),
        ("X_MAX_DELAY", "9" * 10_000, "longer than"),
        ("X_BASE_DELAY", "200", "above max_delay"),
        ("X_MULTIPLIER", "twice", "a number"),
        ("X_JITTER", "lots", "one of"),
        ("X_ALLOW_SPENT_ARGUMENTS", "maybe", "true or false"),
    ],
    ids=lambda value: value[:20],
)
def test_a_bad_variable_is_named(monkeypatch, variable, value, message):
    monkeypatch.setenv(variable, value)
    with pytest.raises(ValueError, match=f"^{variable}: .*{message}") as caught:
        Policy.from_env("X")
    assert "hunter2" not in str(caught.value)


def test_two_spellings_of_a_key_must_agree():
    with pytest.raises(ValueError, match="max-delay and MAX_DELAY disagree"):
        Policy.from_mapping({"max-delay": 1, "MAX_DELAY": 2})


def test_the_wrong_kind_of_source():
    with pytest.raises(ValueError, match="prefix"):
        Policy.from_env("")
    with pytest.raises(TypeError, match="mapping"):
        Policy.from_mapping("settings.toml")
