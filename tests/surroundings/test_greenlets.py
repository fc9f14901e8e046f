"""gevent and eventlet, which may patch before anyretry is imported, or after it has been used."""

import pytest

from tests.support.processes import ROOT, python

PATCH = {
    "gevent": "from gevent import monkey, spawn; monkey.patch_all(ssl=False)",
    # On Python 3.14 eventlet prints a traceback as it patches, even in an empty program.
    "eventlet": (
        "import contextlib, io, eventlet; from eventlet import spawn\n"
        "with contextlib.redirect_stderr(io.StringIO()): eventlet.monkey_patch()"
    ),
}
IMPORT = "from tests.surroundings.waits import *"
FORK = "import os, sys\nif os.fork(): sys.exit(os.waitstatus_to_exitcode(os.wait()[1]))"


@pytest.fixture(params=PATCH)
def patch(request):
    return PATCH[request.param]


def run(*steps):
    # eventlet warns that it is deprecated, and newer Pythons warn of fork.
    return python("-W", "ignore", "-c", "\n".join(steps), cwd=ROOT).split()


def test_patched_before_the_import(patch):
    assert run(patch, IMPORT, "try_all()") == ["done"]


def test_patched_after_the_import(patch):
    assert run(IMPORT, patch, "try_all()") == ["done"]


def test_patched_while_real_threads_stand_by(patch):
    assert run(IMPORT, "try_all()", patch, "try_all()") == ["done", "done"]


def test_patched_in_a_worker_forked_from_a_preloaded_app(patch):
    assert run(IMPORT, "try_all()", FORK, patch, "try_all()") == ["done", "done"]


def test_forked_after_the_patch(patch):
    assert run(IMPORT, patch, "try_all()", FORK, "try_all()") == ["done", "done"]


def test_a_timer_from_the_preloaded_app_wakes_a_greenlet(patch):
    library = "import eventlet" if "eventlet" in patch else "import gevent.monkey"
    set_timer = "token = CancelToken(); token.cancel_after(0.5)"
    wait = """
ended = []
spawn(lambda: ended.append(raises(Aborted, HOUR.replace(cancel=token).call, fail)))
while not ended:
    time.sleep(0.01)
print("woken")
"""
    assert run(IMPORT, library, set_timer, FORK, patch, wait) == ["woken"]


def test_a_wait_holds_up_no_other_greenlet(patch):
    steps = """
spawn(HOUR.call, fail)
spawn(HOUR.replace(cancel=CancelToken()).call, fail)
spawn(Timeout(3600, sync="abandon")(lambda: time.sleep(3600)))
try_all()
"""
    assert run(IMPORT, patch, steps) == ["done"]
