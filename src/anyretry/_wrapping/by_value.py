"""What cloudpickle is shown of a decorated function that it cannot pickle by name."""

from types import CodeType
from typing import Any

import wrapt

from anyretry._values.callables import Args, Function, Kind


class _Recipe:
    """Unpickles as `make(*args)`."""

    def __init__(self, make: Function, args: Args) -> None:
        self._parts = make, args

    def __reduce__(self) -> tuple[Function, Args]:
        return self._parts


def forwarder(kind: Kind, make: Function, args: Args) -> Function:
    """Make a function that, once pickled and loaded, passes its calls to `make(*args)`."""
    target: Any = _Recipe(make, args)

    def call(*args: Any, **kwargs: Any) -> Any:
        return target(*args, **kwargs)

    async def await_call(*args: Any, **kwargs: Any) -> Any:
        return await target(*args, **kwargs)

    def iterate(*args: Any, **kwargs: Any) -> Any:
        return (yield from target(*args, **kwargs))

    return await_call if kind is Kind.ASYNC else iterate if kind is Kind.GENERATOR else call


class CodeInDisguise(wrapt.BaseObjectProxy):  # type: ignore[type-arg]
    """Looks like the original's code to `inspect`, and pickles as a forwarder's."""

    def __init__(self, original: CodeType, pickled: CodeType) -> None:
        super().__init__(original)
        self._self_pickled = pickled

    @property
    def co_freevars(self) -> tuple[str, ...]:
        return self._self_pickled.co_freevars

    def __reduce_ex__(self, protocol: object) -> Any:
        return _itself, (self._self_pickled,)


def _itself(code: CodeType) -> CodeType:
    return code
