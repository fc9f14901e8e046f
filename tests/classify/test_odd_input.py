import errno
import time
from email.utils import formatdate
from unittest import mock

import pytest
from hypothesis import given
from hypothesis import strategies as st

from anyretry import Aborted, RateLimited, is_transient_response, retry_after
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
        assert (verdict(odd), retry_after(odd), is_transient_response(odd)) == (
            "permanent",
            None,
            False,
        )
    assert verdict(caused(Hostile(), TimeoutError())) == "transient"


@pytest.mark.parametrize(
    ("headers", "seconds"),
    [
        ({"Retry_After": " 1.5 "}, 1.5),
        ({"retry_after": b"2"}, 2),
        ({"retry_after": "9", "retry_after_ms": "250"}, 0.25),
        ({"retry_after": "9", "retry_after_ms": "soon"}, 9),
        ({"x_amz_retry_after": "1500"}, 1.5),
        ({"retry_after": formatdate(130), "date": formatdate(100)}, 30),
        ({"retry_after": "Sun Nov  6 08:49:37 1994"}, 0),
        ({"retry_after": "9" * 30}, 1e30),
        *[({"retry_after": junk}, None) for junk in ("soon", "-1", "nan", "inf", "", "9" * 10**6)],
    ],
    ids=lambda value: str(value)[:40],
)
def test_retry_after(headers, seconds):
    error = HTTPError(503, **headers)
    assert retry_after(error) == retry_after(caused(AdapterError(), error)) == seconds
    assert verdict(error) == ("transient" if seconds is None else "safe")


def test_a_date_without_the_servers_own():
    assert 90 < retry_after(HTTPError(503, retry_after=formatdate(time.time() + 100))) <= 100


@given(st.text() | st.from_regex(r"\w{3}, \d+ Jan \d+ \d+:\d+:\d+ [-+]\d+", fullmatch=True))
def test_any_header_gives_a_usable_answer(text):
    seconds = retry_after(HTTPError(503, retry_after=text))
    assert seconds is None or 0 <= seconds < float("inf")


def test_no_client_library_is_imported():
    check = """if True:
        import sys
        before = set(sys.modules)
        import anyretry
        anyretry.is_transient(OSError())
        new = {name.split(".")[0] for name in set(sys.modules) - before}
        print(*sorted(new - sys.stdlib_module_names))
    """
    assert python("-c", check).split() == ["anyretry", "wrapt"]


def test_the_longest_hint_in_a_group_counts():
    errors = [HTTPError(429, retry_after="2"), TimeoutError(), HTTPError(429, retry_after="4")]
    assert retry_after(ExceptionGroup("", errors)) == 4
