"""Taking an error apart into the failures that it tells of, each with the frames that it left."""

import builtins
from types import FrameType
from typing import NamedTuple

from anyretry._errors import leaves
from anyretry._safety.looking import package_of

_MOST_ERRORS = 2000
_ARGS = vars(BaseException)["args"]  # A subclass may hide it behind anything.
_SIMPLE = frozenset(
    cls for cls in vars(builtins).values() if isinstance(cls, type) and issubclass(cls, Exception)
) - {ExceptionGroup}

HTTP_CLIENTS = frozenset(
    {"aiohttp", "http", "httpcore", "httpcore2", "httpx", "httpx2", "requests", "urllib", "urllib3"}
)


class Failure(NamedTuple):
    """One thing that went wrong: an error, and those that it was made from."""

    errors: list[BaseException]
    frames: list[tuple[str, FrameType]]  # With their packages, outermost first.

    def packages(self) -> set[str]:
        """Name the packages that defined its errors, or that they passed through."""
        found = {package for package, _ in self.frames}
        found.update(package_of(cls) for error in self.errors for cls in type(error).__mro__[:-3])
        return found


def failures_in(error: BaseException, packages: frozenset[str]) -> list[Failure]:
    """List an error's own failure, a group's members', and any that the attempt was handling.

    To be quick, it gives none for a simple error that has nothing to do with these packages.
    """
    if is_unrelated(error, packages):
        return []
    found: list[Failure] = []
    pending = [error]
    seen: set[int] = set()
    inside: set[FrameType] = set()
    # The frame that caught the error may have been handling another before the attempt began.
    catcher = error.__traceback__ and error.__traceback__.tb_frame
    while pending:
        failure = Failure([], [])
        link: BaseException | None = pending.pop()
        while link is not None and id(link) not in seen and len(seen) < _MOST_ERRORS:
            seen.add(id(link))
            failure.errors.append(link)
            for frame in _frames_of(link):
                failure.frames.append((_package_at(frame), frame))
                inside.add(frame)
            if isinstance(link, BaseExceptionGroup):
                pending += leaves(link)
            context, link = link.__context__, _made_from(link)
            if context is not None and context is not link and context.__traceback__ is not None:
                handler = context.__traceback__.tb_frame
                # These raise their own error for the one that they caught, even without `from`.
                if link is None and _package_at(handler) in HTTP_CLIENTS and handler in inside:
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
    if error.args and _made_from(error) is not None:
        return False
    step = error.__traceback__ and error.__traceback__.tb_next  # Below the frame that caught it.
    while step is not None:
        if _package_at(step.tb_frame) in packages:
            return False
        step = step.tb_next
    return True


def _made_from(error: BaseException) -> BaseException | None:
    if error.__cause__ is not None:
        return error.__cause__
    for held in _ARGS.__get__(error)[:3]:
        if issubclass(type(held), BaseException):
            return held  # type: ignore[no-any-return]
    return None


def _frames_of(error: BaseException) -> list[FrameType]:
    frames, step = [], error.__traceback__
    while step is not None:
        frames.append(step.tb_frame)
        step = step.tb_next
    # `Timeout` notes where the thread that it abandoned had got to.
    return [*frames, *vars(error).get("_frames", ())]


def _package_at(frame: FrameType) -> str:
    return str(frame.f_globals.get("__name__")).partition(".")[0]
