import requests
import urllib3

from anyretry import Policy
from anyretry.http import protect
from tests.migrating.guide import Section
from tests.migrating.server import serving
from tests.migrating.traces import Trace, one_clock, outcome_of
from tests.support.ways import Script

section = Section("From urllib3's Retry", urllib3)
FIRST = section.row("total=4")
HANG_UP, OK = None, (200, {}, "")
BROKEN, UNAVAILABLE = (500, {}, ""), (503, {}, "")
HINT = {"Retry-After": 7}


def both(row, method, answers, *more):
    theirs, ours = {}, {}
    for each in FIRST, *more, row:
        theirs |= each.theirs.settings()
        ours |= each.ours.settings()
    old = requests.Session()
    old.mount("http://", requests.adapters.HTTPAdapter(max_retries=urllib3.Retry(**theirs)))
    new = protect(requests.Session(), Policy(**ours))
    return send(old, method, answers), send(new, method, answers)


def send(session, method, answers):
    session.trust_env = False
    with session, serving(script := Script(*answers)) as url, one_clock() as clock:
        outcome = outcome_of(lambda: session.request(method, url).status_code)
    return Trace(script.calls, [seconds for seconds in clock.sleeps if seconds], outcome)


@section.check("total=4")
def total(row):
    assert both(row, "GET", [HANG_UP]) == ((5, [], "ConnectionError"),) * 2
    assert both(row, "POST", [HANG_UP]) == ((1, [], "ConnectionError"),) * 2
    assert both(row, "GET", [(429, HINT, ""), OK]) == ((2, [7], 200),) * 2
    row.compare(*(pair := both(row, "GET", [UNAVAILABLE, OK])))
    assert pair == ((1, [], 503), (2, [], 200))


@section.check("backoff_factor=1, backoff_max=5")
def backoff_factor(row):
    row.compare(*(pair := both(row, "GET", [HANG_UP])))
    assert pair == ((5, [2, 4, 5], "ConnectionError"), (5, [1, 2, 4, 5], "ConnectionError"))


@section.check("status_forcelist=[500]")
def status_forcelist(row):
    assert both(row, "GET", [BROKEN, BROKEN, OK]) == ((3, [], 200),) * 2
    row.compare(*(pair := both(row, "GET", [BROKEN])))
    assert pair == ((5, [], "RetryError"), (5, [], 500))
    assert both(row, "POST", [BROKEN, OK]) == ((1, [], 500), (2, [], 200))


@section.check("allowed_methods=None")
def allowed_methods(row):
    row.compare(*(pair := both(row, "POST", [HANG_UP, OK])))
    assert pair[0] == (2, [], 200)


@section.check("respect_retry_after_header=False")
def no_hints(row):
    listed, answers = section.row("status_forcelist=[500]"), [(500, HINT, ""), OK]
    row.compare(*(pair := both(row, "GET", answers, listed)))
    assert (pair[0], both(listed, "GET", answers)) == ((2, [], 200), ((2, [7], 200),) * 2)
