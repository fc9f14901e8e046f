import errno
from unittest import mock

import pytest

from anyretry import Aborted, RateLimited, is_throttled, is_transient_response, retry_after
from tests.support.faults import verdict
from tests.support.processes import python
from tests.support.ways import HTTPError


class AdapterError(Exception):
    pass


def caused(error, cause):
    error.__cause__ = cause
    return error


@pytest.mark.parametrize(
    ("error", "expected"),
    [
        (OSError(errno.ENETUNREACH, ""), "transient"),
        (FileNotFoundError(), "permanent"),
        (caused(AdapterError(), ConnectionRefusedError()), "safe"),
        (AdapterError(TimeoutError()), "transient"),
        (caused(KeyError(), TimeoutError()), "permanent"),
        (caused(HTTPError(404), TimeoutError()), "permanent"),
        (caused(HTTPError(200), TimeoutError()), "transient"),
        (caused(Aborted(), TimeoutError()), "permanent"),
        (caused(AdapterError(), RateLimited()), "permanent"),
        (ExceptionGroup("", [ConnectionRefusedError(), TimeoutError()]), "transient"),
        (ExceptionGroup("", [TimeoutError(), KeyError()]), "permanent"),
        (KeyboardInterrupt(), "permanent"),
        (None, "permanent"),
    ],
    ids=repr,
)
def test_general_rules(error, expected):
    assert verdict(error) == expected


def test_chains_that_loop_or_go_on_and_on():
    first = AdapterError()
    first.__cause__ = caused(AdapterError(), first)
    deep = wide = TimeoutError()
    for _ in range(10_000):
        deep = caused(AdapterError(), deep)
    for _ in range(200):
        wide = ExceptionGroup("", [wide, wide])
    assert [verdict(error) for error in (first, deep, wide)] == ["permanent"] * 2 + ["transient"]
    assert retry_after(first) is retry_after(deep) is None


def test_attributes_that_raise_or_lie():
    class Hostile(Exception):
        def __getattr__(self, name):
            raise RuntimeError(name)

    for odd in Hostile(), mock.MagicMock(), object(), HTTPError("503"), HTTPError(True):
        assert not is_throttled(odd)
        assert (verdict(odd), retry_after(odd), is_transient_response(odd)) == (
            "permanent",
            None,
            False,
        )
    assert verdict(caused(Hostile(), TimeoutError())) == "transient"


def test_no_client_library_is_imported():
    check = """if True:
        import sys
        before = set(sys.modules)
        import anyretry
        anyretry.is_transient(OSError())
        new = {name.split(".")[0] for name in set(sys.modules) - before}
        print(*sorted(new - sys.stdlib_module_names))
    """
    assert set(python("-c", check).split()) == {"anyretry", "wrapt"}
