"""Each library set up alike: three attempts on ConnectionError, no delay, no logging."""

import functools

import backoff
import nopanic
import opnieuw
import pyresilience
import reretry
import stamina
import tenacity
from google.api_core import retry as google

import anyretry
from tests.benchmarks.timing import OURS

stamina.instrumentation.set_on_retry_hooks([])

POLICY = anyretry.Policy(retry_on=ConnectionError, base_delay=0)
TENACITY = {
    "retry": tenacity.retry_if_exception_type(ConnectionError),
    "stop": tenacity.stop_after_attempt(3),
    "reraise": True,
}
STAMINA = {"attempts": 3, "timeout": None, "wait_initial": 0, "wait_max": 0, "wait_jitter": 0}
PYRESILIENCE = pyresilience.RetryConfig(delay=0, retry_on=(ConnectionError,))


def nopanic_retry(**settings):
    return nopanic.retry(3, ConnectionError, 0, **settings)


def by_hand(fn):
    @functools.wraps(fn)
    def call(*args, **kwargs):
        for attempt in (1, 2, 3):
            try:
                return fn(*args, **kwargs)
            except ConnectionError:
                if attempt == 3:
                    raise

    return call


def by_hand_async(fn):
    @functools.wraps(fn)
    async def call(*args, **kwargs):
        for attempt in (1, 2, 3):
            try:
                return await fn(*args, **kwargs)
            except ConnectionError:
                if attempt == 3:
                    raise

    return call


def retry_decorators(is_async):
    return {
        OURS: anyretry.retrying(POLICY),
        "hand-written": by_hand_async if is_async else by_hand,
        "nopanic": nopanic_retry(),
        "tenacity": tenacity.retry(**TENACITY),
        "stamina": stamina.retry(on=ConnectionError, **STAMINA),
        "python-backoff": backoff.on_exception(
            backoff.constant, ConnectionError, max_tries=3, interval=0, logger=None
        ),
        "pyresilience": pyresilience.resilient(retry=PYRESILIENCE),
        "opnieuw": (opnieuw.retry_async if is_async else opnieuw.retry)(
            retry_on_exceptions=ConnectionError, max_calls_total=3
        ),
        "reretry": reretry.retry(ConnectionError, tries=3, logger=None),
        "google-api-core": (google.AsyncRetry if is_async else google.Retry)(
            google.if_exception_type(ConnectionError), initial=0, maximum=0
        ),
    }


def work(x):
    return x


async def async_work(x):
    return x


def adapter(decorate=lambda fn: fn):
    class Adapter:
        @decorate
        def get(self, x):
            return x

    return Adapter()


def async_adapter(decorate=lambda fn: fn):
    class Adapter:
        @decorate
        async def get(self, x):
            return x

    return Adapter()
