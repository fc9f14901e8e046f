"""Every row of the guide, with the real library beside anyretry."""

import itertools

import pytest

from tests.migrating.guide import DEFAULTS, Cell, Row, Section, table_lines
from tests.migrating.rows import aiolimiter, backoff, pybreaker, stamina, tenacity, urllib3
from tests.migrating.traces import traces

SECTIONS = [peer.section for peer in (tenacity, backoff, stamina, urllib3, pybreaker, aiolimiter)]


@pytest.mark.parametrize(
    ("section", "number"),
    [
        pytest.param(section, number, id=f"{section.title}: {row.theirs.text}")
        for section in SECTIONS
        for number, row in enumerate(section.rows())
    ],
)
def test_row(section, number):
    section.run(number)


def test_every_table_is_in_a_section_that_is_tested():
    titles = list(dict.fromkeys(title for title, _ in table_lines()))
    assert titles == [DEFAULTS, *(section.title for section in SECTIONS)]


@pytest.mark.parametrize(
    ("theirs", "ours", "difference"),
    [
        ("`sleep=f`", "`clock=f`", ""),
        ("`stop=stop_after_attempt(4)`", "`attempts=5`", ""),
        ("`stop=stop_after_attempt(4)`", "`attempts=5`", "One more"),
    ],
    ids=["no check", "a wrong translation", "a difference that no check shows"],
)
def test_a_row_that_is_untested_or_wrong_fails(monkeypatch, theirs, ours, difference):
    model = tenacity.section.rows()[0]
    row = Row(Cell(theirs, model.theirs.names), Cell(ours, model.ours.names), difference)
    monkeypatch.setattr(Section, "rows", lambda self: [row])
    with pytest.raises(AssertionError):
        tenacity.section.run(0)


def test_tenacitys_rows_hold_in_combination():
    exact = [row for row in tenacity.section.rows() if not row.difference]
    stops, waits, retries = (
        [row for row in exact if tenacity.argument_of(row) == name] for name in tenacity.USUAL
    )
    some_retries = itertools.cycle([*retries, retries[0]])
    for rows in itertools.product(stops, waits):
        rows += (next(some_retries),)
        assert traces(tenacity.theirs(*rows), [0.3]) == traces(tenacity.ours(*rows), [0.3]), rows
