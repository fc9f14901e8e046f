"""An exception from a signal handler leaves no limit stuck on the thread, wherever it lands."""

import pytest

from tests.support.processes import ROOT, python
from tests.surroundings.interrupts import CALLS


@pytest.mark.parametrize("how", ["signals", "steps"])
def test_limits_heal(how):
    interrupts = python("-m", "tests.surroundings.interrupts", how, cwd=ROOT).split()
    assert len(interrupts) == len(CALLS)
    assert min(map(int, interrupts)) > 50
