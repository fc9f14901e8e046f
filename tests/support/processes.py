import contextvars
import subprocess
import sys
import textwrap
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from examples.servers import find

ROOT = Path(__file__).parents[2]


def python(*arguments, **options):
    """Run Python with warnings as errors, and give what it printed."""
    done = subprocess.run(
        [sys.executable, "-W", "error", *map(str, arguments)],
        capture_output=True,
        text=True,
        timeout=100,
        **options,
    )
    assert done.returncode == 0, done.stdout + done.stderr
    assert "Traceback" not in done.stderr, done.stderr
    return done.stdout


def script(source, *arguments, **options):
    """Run a script that may fork, which newer Pythons warn of."""
    forks = "ignore:This process:DeprecationWarning"
    return python("-W", forks, "-c", textwrap.dedent(source), *arguments, **options)


def in_thread(fn, *args, **kwargs):
    """Start a call in a thread that carries the context, and give its future."""
    pool = ThreadPoolExecutor(1)
    try:
        return pool.submit(contextvars.copy_context().run, fn, *args, **kwargs)
    finally:
        pool.shutdown(wait=False)


def need(program):
    """Skip a test whose server is not installed. CI turns every skip into a failure."""
    if not find(program):
        pytest.skip(f"{program} is not installed")
