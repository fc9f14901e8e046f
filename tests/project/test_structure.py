import ast
import dataclasses
import graphlib
import re

import pytest

import anyretry
from anyretry._retry.fields import FIELDS
from anyretry._retry.settings import Options
from tests.support.processes import ROOT

SOURCE = ROOT / "src" / "anyretry"
LAYERS = [
    *("_errors", "_values", "_waiting", "_scopes", "_classify", "_safety", "_events"),
    *("_wrapping", "_admission", "_guards", "_retry"),
]


@pytest.mark.parametrize("layer", LAYERS[1:])
def test_imports_point_one_way(layer):
    imported = {
        (node.module + ".").split(".")[1]
        for path in (SOURCE / layer).rglob("*.py")
        for node in ast.walk(ast.parse(path.read_text()))
        if isinstance(node, ast.ImportFrom) and node.module.startswith("anyretry")
    }
    assert imported
    assert imported <= set(LAYERS[: LAYERS.index(layer) + 1])


def test_no_files_import_each_other():
    files = {
        re.sub(r"(.__init__)?\.py$", "", ".".join(path.relative_to(SOURCE.parent).parts)): path
        for path in SOURCE.rglob("*.py")
    }
    graph = {
        name: {
            module if (module := f"{node.module}.{alias.name}") in files else node.module
            for node in ast.walk(ast.parse(path.read_text()))
            if isinstance(node, ast.ImportFrom)
            for alias in node.names
        }
        for name, path in files.items()
    }
    order = list(graphlib.TopologicalSorter(graph).static_order())  # Which raises on a cycle.
    assert order.index("anyretry._errors") < order.index("anyretry._retry.run")


def test_every_public_name_exists_and_is_in_the_reference():
    reference = (ROOT / "docs" / "reference.md").read_text().split()
    for name in anyretry.__all__:
        assert getattr(anyretry, name).__doc__
        assert name in reference


def test_every_setting_is_typed_checked_and_documented():
    defaults = {name: field.default for name, field in FIELDS.items()}
    assert list(defaults) == [field.name for field in dataclasses.fields(anyretry.Policy)]
    assert anyretry.Policy(**defaults) == anyretry.Policy()
    assert set(defaults) == set(Options.__annotations__)
    assert all(f":param {name}:" in anyretry.Policy.__doc__ for name in defaults)
