"""Checking a hook when it is given, since it may first be called in the middle of an outage."""

from collections.abc import Sequence
from typing import Any

from anyretry._values import checks
from anyretry._values.callables import Function, name_of, signature_of


def hook(name: str, value: Any, takes: Sequence[str], *, may_be_async: bool = False) -> Function:
    """Check a function that will be called with one positional argument for each of `takes`."""
    function = checks.function(name, value, may_be_async=may_be_async)
    if hasattr(function, "__wrapped__"):  # Its decorator may supply arguments of its own.
        return function
    try:
        signature_of(function).bind(*takes)
    except ValueError:  # Some built-in functions have no signature.
        pass
    except TypeError:
        call = f"{name}({', '.join(takes)})"
        raise TypeError(
            f"{name} is called as {call}, which does not fit the parameters of {name_of(function)}"
        ) from None
    return function
