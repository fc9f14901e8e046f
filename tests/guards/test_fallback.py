import pytest

from anyretry import Aborted, CircuitOpen, fallback
from tests.support.ways import Script, story


@pytest.mark.parametrize("error", [ConnectionError(), CircuitOpen()], ids=repr)
def test_the_handler_gets_the_error_and_the_arguments(runtime, error, events):
    for handler in (plain := lambda *a, **k: (a, k)), runtime.function(plain):
        assert runtime.call(fallback(handler), Script(error), 1, key=2) == ((error, 1), {"key": 2})
    assert story(events) == ["fallback"] * 2


def test_on_chooses_but_never_a_cancellation(runtime):
    assert runtime.call(fallback(Script("stale"), on=Exception), Script(KeyError)) == "stale"
    with pytest.raises(KeyError):
        runtime.call(fallback(Script("stale")), Script(KeyError))
    with pytest.raises(Aborted):
        runtime.call(fallback(Script("stale"), on=Exception), Script(Aborted))


def test_a_plain_function_that_returns_a_coroutine(loop):
    fail = loop.function(Script(ConnectionError))
    assert loop.run(fallback(Script("stale"))(lambda: fail())) == "stale"


def test_what_cannot_work_is_refused():
    async def handler(error): ...

    def rows():
        yield

    with pytest.raises(TypeError, match="cannot be async"):
        fallback(handler)(id)
    with pytest.raises(TypeError, match="cannot be async"):
        fallback(lambda error: handler(error))(Script(ConnectionError))()
    with pytest.raises(TypeError, match="generator"):
        fallback(id)(rows)
