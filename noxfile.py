import os

import nox

PROJECT = nox.project.load_toml("pyproject.toml")
CORE = ["tests/retry", "tests/guards", "tests/project/test_structure.py"]
OLDEST_CLIENTS = ["aiohttp==3.12.14", "httpx==0.27.0", "httpx2==2.12.0", "requests==2.33.0"]
TRACEABLE = "not eventlet and not real_signals"  # Both would act on coverage's own code.

nox.needs_version = ">=2025.10.16"
nox.options.sessions = ["lint", "types", "docs", "tests"]
nox.options.default_venv_backend = "uv|virtualenv"
nox.options.download_python = "never"


def install(session, group, *more):
    needs = nox.project.dependency_groups(PROJECT, group)
    session.install("-e", ".[otel,prometheus,redis]", *needs, *more)


def pytest(session, *paths):
    session.run("pytest", "-q", "-n2", "--dist=loadfile", *(session.posargs or paths))


@nox.session
def tests(session):
    """Run the core tests, which need no servers. Add `--force-python 3.13` for another Python."""
    install(session, "test")
    pytest(session, *CORE)


@nox.session
def everything(session):
    """Run all the tests, the examples and the manual's, against real clients and servers."""
    install(session, "clients")
    pytest(session)


@nox.session
def oldest(session):
    """Run everything with the lowest versions that are supported."""
    project = PROJECT["project"]
    extras = [need for needs in project["optional-dependencies"].values() for need in needs]
    lowest = [need.replace(">=", "==") for need in project["dependencies"] + extras]
    install(session, "clients", *lowest, *OLDEST_CLIENTS)
    pytest(session)


@nox.session
def coverage(session):
    """Run everything, and list the lines and branches that no test reaches."""
    install(session, "clients", "coverage")
    session.run("coverage", "erase")
    options = ["-q", "-n2", "--dist=loadfile", "-k", TRACEABLE]
    session.run("coverage", "run", "-m", "pytest", *options, *session.posargs)
    session.run("coverage", "combine", "-q")
    session.run("coverage", "report")


@nox.session
def lint(session):
    """Check all the code with ruff."""
    session.install(*nox.project.dependency_groups(PROJECT, "lint"))
    session.run("ruff", "check", ".")
    session.run("ruff", "format", "--check", ".")


@nox.session
def types(session):
    """Check the source with mypy, and the types that users see with pyright too."""
    install(session, "types")
    session.run("mypy")
    session.run("pyright", "--pythonpath", os.path.join(session.bin, "python"))


@nox.session
def docs(session):
    """Build the manual in docs/_build."""
    install(session, "docs")
    session.run("sphinx-build", "-q", "-E", "-W", "--keep-going", "docs", "docs/_build")


@nox.session
def bench(session):
    """Time anyretry beside its peers. Add `-- --save` to rewrite the figures in the docs."""
    install(session, "bench")
    session.run("python", "-m", "tests.benchmarks", *session.posargs)
