"""Durations and other values given as text."""

import random

import pytest

from anyretry import Policy, scope, time_left
from anyretry._values import parsing
from anyretry.testing import virtual_time


@pytest.mark.parametrize(
    ("text", "seconds"),
    [
        *[("250ms", 0.25), (" 1.5 S ", 1.5), ("2 min", 120), ("1h", 3600), ("2 Days", 172800)],
        *[("1m30s", 90), ("1d 2h 3m 4s 5ms", 93784.005), ("500µs", 0.0005), ("1e3ms", 1)],
        *[("5", 5), (".5", 0.5), ("0", 0), ("+3s", 3), ("\t7\N{NO-BREAK SPACE}s\n", 7)],
    ],
)
def test_text_is_a_duration(text, seconds):
    with virtual_time(), scope(max_time=text):
        assert time_left() == seconds


@pytest.mark.parametrize(
    "text",
    [
        *["", " ", "s", "soon", "5 parsecs", "1m30", "30s1m", "1m30m", "1m-30s", "1,5s", "1:30"],
        *["nan", "inf", "-1s", "-1m30s", "1.2.3s", "1 2s", "1e" * 90 + "!"],
        pytest.param("1" * 10**6, id="long"),
    ],
)
def test_other_text_is_refused_by_the_name_of_the_setting(text):
    with pytest.raises(ValueError, match=r"^base_delay") as caught:
        Policy(base_delay=text)
    assert len(str(caught.value)) < 300


def test_a_time_limit_can_be_lifted_in_words():
    with scope(max_time=" Unlimited "):
        assert time_left() is None


def test_any_spelling_of_a_compound_gives_its_sum():
    rng = random.Random(0)
    units = {86400: ["d", "days"], 3600: ["h", "HR"], 60: ["m", "Minutes"], 1: ["s", "sec"]}
    for _ in range(200):
        amounts = {unit: rng.randrange(99) for unit in units if unit == 1 or rng.random() < 0.5}
        gap = rng.choice(["", " "])
        text = gap.join(f"{n}{gap}{rng.choice(units[unit])}" for unit, n in amounts.items())
        assert parsing.duration(text) == sum(unit * n for unit, n in amounts.items()), text


@pytest.mark.parametrize(
    ("parse", "good", "bad"),
    [
        (parsing.count, {" 5 ": 5, "-1": -1, "NONE": None}, ["5.5", "five", ""]),
        (parsing.number, {" 1.5": 1.5, "2E3": 2000}, ["nan", "1.5s", ""]),
        (parsing.switch, {" On ": True, "0": False}, ["2", "maybe", ""]),
        (parsing.time_limit, {"2m": 120, "null": None}, ["never", ""]),
    ],
)
def test_the_other_parsers(parse, good, bad):
    assert {text: parse(text) for text in good} == good
    for text in bad:
        with pytest.raises(ValueError, match=r"^expected"):
            parse(text)
