"""Each example checks its own claims, and fails if one does not hold."""

import re
import shutil
import subprocess
import sys

import pytest

from tests.support.processes import ROOT, need, python

SERVERS = {
    "django_orders": "initdb",
    "postgres_transfers": "initdb",
    "many_workers": "redis-server",
}
EXAMPLES = sorted({path.stem for path in (ROOT / "examples").glob("*.py")} - {"servers"})
SNIPPET = re.compile(r"^```python\n(.*?)^```", re.DOTALL | re.MULTILINE)
PAGES = [
    path
    for path in [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
    if SNIPPET.search(path.read_text())
]


@pytest.mark.parametrize("name", EXAMPLES)
def test_example(name):
    if name in SERVERS:
        need(SERVERS[name])
    assert python(ROOT / "examples" / f"{name}.py")


@pytest.mark.parametrize("page", PAGES, ids=lambda path: path.stem)
def test_page(page, tmp_path):
    """Run a page's snippets as one program, and then any tests that they define."""
    source = "\n".join(SNIPPET.findall(page.read_text()))
    (program := tmp_path / "page.py").write_text(source)
    python(*(["-m", "pytest"] if "def test_" in source else []), program, cwd=tmp_path)


@pytest.mark.timeout(600)  # It downloads packages.
@pytest.mark.parametrize("source", ["a wheel", "a git URL"])
def test_the_quickstart_needs_only_the_installed_package(source, tmp_path):
    project = tmp_path / "project"
    shutil.copytree(ROOT / "src", project / "src", ignore=shutil.ignore_patterns("__pycache__"))
    for name in "pyproject.toml", "README.md", "LICENSE":
        shutil.copy(ROOT / name, project)

    def run(*command, cwd=tmp_path):
        done = subprocess.run(command, cwd=cwd, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return done.stdout

    if source == "a wheel":
        run(sys.executable, "-m", "pip", "wheel", "--no-deps", project)
        [target] = tmp_path.glob("*.whl")
    else:
        need("git")
        identity = ["-c", "user.name=test", "-c", "user.email=test@example.invalid"]
        for step in ["init"], ["add", "."], ["commit", "-m", "Test"]:
            run("git", *identity, *step, cwd=project)
        target = f"git+{project.as_uri()}"
    run(sys.executable, "-m", "venv", "--without-pip", "venv")
    interpreter = tmp_path / "venv" / "bin" / "python"
    run(sys.executable, "-m", "pip", "--python", interpreter, "install", target)
    printed = run(interpreter, shutil.copy(ROOT / "examples" / "quickstart.py", tmp_path))
    assert all(words in printed for words in ("Hello, thread", "Hello, asyncio", "shutting down"))
    assert list(tmp_path.glob("venv/lib/*/site-packages/anyretry/py.typed"))
