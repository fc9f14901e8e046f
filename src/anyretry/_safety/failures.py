"""Taking an error apart into the failures that it tells of, each with the frames that it left."""

import builtins
from types import FrameType
from typing import Any

from anyretry._classify.origins import frames_of, made_from, package_at
from anyretry._errors import leaves
from anyretry._safety.looking import defined_by

_MOST_ERRORS = 2000
_SIMPLE = frozenset(
    cls for cls in vars(builtins).values() if isinstance(cls, type) and issubclass(cls, Exception)
) - {ExceptionGroup}

HTTP_CLIENTS = frozenset(
    {"aiohttp", "http", "httpcore", "httpcore2", "httpx", "httpx2", "requests", "urllib", "urllib3"}
)


class Failure:
    """One thing that went wrong: an error, and those that it was made from."""

    __slots__ = ("errors", "frames", "packages")

    def __init__(self) -> None:
        self.errors: list[BaseException] = []
        self.frames: list[tuple[str, FrameType]] = []  # With their packages, outermost first.
        self.packages: set[str] = set()  # Those that defined its errors, or that they came through.


def failures_in(error: Any) -> list[Failure]:
    """List an error's own failure, a group's members', and any that the attempt was handling."""
    if not issubclass(type(error), BaseException):
        return []  # A result.
    found: list[Failure] = []
    pending = [error]
    seen: set[int] = set()
    inside: set[FrameType] = set()
    # The frame that caught the error may have been handling another before the attempt began.
    catcher = error.__traceback__ and error.__traceback__.tb_frame
    while pending:
        failure = Failure()
        link: BaseException | None = pending.pop()
        while link is not None and id(link) not in seen and len(seen) < _MOST_ERRORS:
            seen.add(id(link))
            failure.errors.append(link)
            failure.packages |= defined_by(link)
            # `Timeout` notes where the thread that it abandoned had got to.
            for frame in *frames_of(link), *link.__dict__.get("_frames", ()):
                inside.add(frame)
                failure.frames.append((package := package_at(frame), frame))
                failure.packages.add(package)
            if issubclass(type(link), BaseExceptionGroup):
                pending += leaves(link)  # type: ignore[arg-type]
            context, link = link.__context__, made_from(link)
            if context is not None and context is not link and context.__traceback__ is not None:
                handler = context.__traceback__.tb_frame
                # These raise their own error for the one that they caught, even without `from`.
                if link is None and package_at(handler) in HTTP_CLIENTS and handler in inside:
                    link = context
                elif handler in inside and handler is not catcher:
                    pending.append(context)
        if failure.errors:
            found.append(failure)
    return found


def is_unrelated(error: BaseException, packages: frozenset[str]) -> bool:
    """Tell a built-in error that holds nothing, and has been nowhere near these packages."""
    if type(error) not in _SIMPLE or error.__dict__:
        return False
    if error.__context__ is not None or error.__cause__ is not None:
        return False
    if error.args and made_from(error) is not None:
        return False
    step = error.__traceback__ and error.__traceback__.tb_next  # Below the frame that caught it.
    while step is not None:
        if package_at(step.tb_frame) in packages:
            return False
        step = step.tb_next
    return True
