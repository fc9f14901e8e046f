import os
from pathlib import Path

import nox

PROJECT = nox.project.load_toml("pyproject.toml")
PYTHONS = ["3.11", "3.12", "3.13", "3.14", "3.15"]

nox.needs_version = ">=2025.10.16"
nox.options.sessions = ["lint", "types", "docs", "tests", "oldest", "pure_wrapt"]
nox.options.error_on_missing_interpreters = False
nox.options.download_python = "never"

# pyenv's shims hide the versions that are installed but not selected.
for folder in sorted(
    Path(os.environ.get("PYENV_ROOT", Path.home() / ".pyenv")).glob("versions/3.*")
):
    os.environ["PATH"] = f"{folder / 'bin'}{os.pathsep}{os.environ['PATH']}"


def install(session, group, *more):
    session.install(".[otel,redis]", *nox.project.dependency_groups(PROJECT, group), *more)


@nox.session(python=PYTHONS)
def tests(session):
    """Run the tests, the examples and the docs' examples, on each Python that is installed."""
    install(session, "test")
    session.run("pytest", *session.posargs)


@nox.session
def oldest(session):
    """Run the tests with the lowest versions that pyproject.toml allows."""
    project = PROJECT["project"]
    extras = [need for needs in project["optional-dependencies"].values() for need in needs]
    install(
        session, "test", *(need.replace(">=", "==") for need in project["dependencies"] + extras)
    )
    session.run("pytest", *session.posargs)


@nox.session
def pure_wrapt(session):
    """Run the tests with wrapt's C extension turned off."""
    install(session, "test")
    session.run("pytest", *session.posargs, env={"WRAPT_DISABLE_EXTENSIONS": "true"})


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
