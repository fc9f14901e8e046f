"""The tables of docs/migrating.md, as code that can be run.

A row's check evaluates the very text of its two cells, so the page cannot drift from its tests.
"""

import logging
import re
from dataclasses import dataclass, field

import anyretry
from anyretry.testing import virtual_time
from tests.support.processes import ROOT

DEFAULTS = "Defaults that differ"


class A(Exception):
    pass


class B(Exception):
    pass


def f(outcome):
    return outcome is None or "busy" in str(outcome)


def g(error):
    return isinstance(error, B)


def seconds_for(error):
    return isinstance(error, A) and (90 if "busy" in str(error) else 7)


logger = logging.getLogger("app")
YOURS = {"A": A, "B": B, "f": f, "g": g, "seconds_for": seconds_for, "logger": logger}
YOURS |= {"logging": logging, "re": re, "arguments": lambda *args, **kwargs: (args, kwargs)}
OURS = {name: getattr(anyretry, name) for name in anyretry.__all__} | {"virtual_time": virtual_time}


def table_lines():
    """Give each row of each table, as its section's title and its cells."""
    title, lines = None, (ROOT / "docs" / "migrating.md").read_text().splitlines()
    for line, following in zip(lines, [*lines[1:], ""], strict=True):
        if line.startswith("#"):
            title = line.lstrip("# ")
        elif line.startswith("|") and "|---" not in (line[:4], following[:4]):
            cells = re.split(r"(?<!\\)\|", line)[1:-1]
            yield title, [cell.strip().replace(r"\|", "|") for cell in cells]


@dataclass
class Cell:
    text: str
    names: dict = field(repr=False)
    was_run: bool = False

    @property
    def code(self):
        self.was_run = True
        return "".join(re.findall(r"`(.*?)`", self.text)[:1])

    def value(self, template="{}", /, **names):
        return eval(template.format(self.code.removeprefix("@")), YOURS | self.names | names)

    def arguments(self, **names):
        return self.value("arguments({})", **names)

    def settings(self, **names):
        return self.arguments(**names)[1]

    def function(self, source, **names):
        """Give the function `run`, which `source` defines around this cell's code."""
        exec(source.format(self.code), namespace := YOURS | self.names | names)
        return namespace["run"]


@dataclass
class Row:
    theirs: Cell
    ours: Cell
    difference: str
    was_compared: bool = False

    def compare(self, theirs, ours):
        """Require that two observations differ if the row says so, and not otherwise."""
        self.was_compared = True
        if self.difference:
            assert theirs != ours
        else:
            assert theirs == ours


class Section:
    """The rows under one heading, and the checks for them."""

    def __init__(self, title, peer):
        self.title, self._names = title, vars(peer)
        self._by_code, self._by_pattern = {}, {}

    def rows(self):
        return [
            Row(Cell(cells[0], self._names), Cell(cells[1], OURS), cells[2])
            for title, cells in table_lines()
            if title == self.title
        ]

    def row(self, code):
        [row] = [row for row in self.rows() if row.theirs.code == code]
        return row

    def check(self, code):
        """Register the check of the one row whose first cell has this code."""
        self.row(code)  # A check must not outlive its row.
        return lambda check: self._by_code.setdefault(code, check)

    def check_all(self, pattern):
        """Register a check for rows that claim no difference."""
        return lambda check: self._by_pattern.setdefault(pattern, check)

    def run(self, number):
        row, code = self.rows()[number], self.rows()[number].theirs.code
        checks = [self._by_code[code]] if code in self._by_code else []
        if not row.difference:
            checks += [check for like, check in self._by_pattern.items() if re.match(like, code)]
        assert checks, "this row has no check"
        checks[0](row)
        assert (row.theirs.was_run, row.ours.was_run, row.was_compared) == (True, True, True)
