import pytest

from anyretry import retrying
from tests.support.worlds import WORLDS, Simulated


@pytest.fixture(params=WORLDS)
def world(request):
    return WORLDS[request.param]()


@pytest.fixture
def simulated(loop):
    return Simulated(loop.name)


def listed(guards, **settings):
    return retrying(guards=guards, **settings)


def backwards(guards, **settings):
    return retrying(guards=guards[::-1], **settings)


def stacked(guards, **settings):
    def decorate(fn):
        for guard in guards:
            fn = guard(fn)
        return retrying(**settings)(fn)

    return decorate


ARRANGEMENTS = [listed, backwards, stacked]


@pytest.fixture(params=ARRANGEMENTS)
def arrange(request):
    return request.param
