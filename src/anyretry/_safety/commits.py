"""A COMMIT that got no answer. It shows as a frame of the driver's in the traceback."""

import re
from types import FrameType

from anyretry._classify.judge import is_safe_to_repeat
from anyretry._safety.drivers import PACKAGES
from anyretry._safety.failures import Failure

# Their own `commit` also flushes, so only these count. They speak for drivers written in C too.
_TOOLKITS = {"django": "_commit", "sqlalchemy": "_commit_impl"}
_STATEMENTS = ("query", "sql", "operation", "statement")


def is_lost_commit(failure: Failure) -> bool:
    for error in failure.errors:
        if "UnknownTransactionCommitResult" in error.__dict__.get("_error_labels", ()):  # PyMongo
            return True
    if failure.packages.isdisjoint(PACKAGES):
        return False
    for package, frame in failure.frames:
        if package == "django" and frame.f_code.co_name == "run_and_clear_commit_hooks":
            return True  # An `on_commit` hook failed, so the COMMIT is in no doubt: it applied.
        if package in PACKAGES and _is_committing(package, frame):
            # A serialization failure, say, is an answer: nothing was written.
            return not any(map(is_safe_to_repeat, failure.errors))
    return False


def _is_committing(package: str, frame: FrameType) -> bool:
    function = frame.f_code.co_name.rpartition(".")[2]  # Cython gives the full name.
    if package in _TOOLKITS:
        return function == _TOOLKITS[package]
    if function == "_commit_gen":  # psycopg, which releases savepoints here too.
        return getattr(frame.f_locals.get("self"), "_outer_transaction", True)
    if function in ("execute", "run"):
        return any(_says_commit(frame.f_locals.get(name)) for name in _STATEMENTS)
    return function in ("commit", "tpc_commit")


def _says_commit(statement: object) -> bool:
    text = statement[:99].decode("latin-1") if type(statement) is bytes else statement
    return type(text) is str and re.match(r"(?i)\s*(commit|end)\b", text) is not None
