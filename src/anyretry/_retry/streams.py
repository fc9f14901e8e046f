"""Retrying a generator, without repeating or losing an item."""

from collections.abc import Callable, Mapping
from typing import Any, TypeAlias

from anyretry._admission.call import Target
from anyretry._admission.faults import faulty_stream
from anyretry._admission.outcome import judged_call
from anyretry._admission.passage import Passage
from anyretry._retry.prepare import aprepare, prepare
from anyretry._retry.run import Run
from anyretry._scopes.scope import injections
from anyretry._values.callables import Args, Function, Kwargs, name_of, signature_of

Resume: TypeAlias = Callable[[Any], Mapping[str, Any]]


class Stream:
    """The `Supervisor` of a retried generator."""

    def __init__(self, run: Run, resume: Resume | None) -> None:
        self._run = run
        self._resume = resume
        self._has_progressed = False
        self._position: object = None  # What `resume` gave last time.
        self._is_stuck = False  # It gave the same the time before.
        if resume is not None:  # Whoever says how to go on vouches for sending again.
            run.idempotent = True
        self._passage: Passage | None = None
        run.policy._arrive()
        if run.policy.guards:
            target = Target(run.fn, run.is_async, run.policy)
            self._passage = Passage(run.policy._plan(run.is_async), target, run.args, run.kwargs)

    def begin(self) -> None:
        prepare(self._run, self._passage)

    async def abegin(self) -> None:
        await aprepare(self._run, self._passage)

    def connect(self) -> Any:
        if self._passage:
            return self._passage.connect()
        run = self._run
        source = run.fn(*run.args, **run.kwargs)
        if injections:
            return faulty_stream(source, Target(run.fn, run.is_async, run.policy))
        return source

    def progressed(self) -> None:
        self._has_progressed = True
        if self._passage:
            self._passage.progressed()
        self._run.succeeded()

    def succeeded(self) -> None:
        if self._passage:
            self._passage.succeeded()
        if not self._has_progressed:
            self._run.succeeded()

    def failed(self, error: BaseException, last_item: object) -> bool:
        run = self._run
        if self._passage:
            self._passage.end(error)
        if not self._has_progressed:
            return run.failed(error)
        if self._resume is None:
            judged_call(error)
            return False
        self._has_progressed = False
        # `resume` is not asked about a permanent error, so `retry_on` goes by its last answer.
        attempt, run.attempt = run.attempt, run.attempt if self._is_stuck else 1
        if not run.is_retryable(error):
            return False
        # Before the decision, since a spent argument that `resume` replaces is no obstacle.
        changes = self._resume(last_item)
        run.args, run.kwargs = _replace_arguments(run.fn, run.args, run.kwargs, changes)
        if self._passage:
            self._passage.args, self._passage.kwargs = run.args, run.kwargs
        previous, self._position = self._position, _snapshot(dict(changes))
        self._is_stuck = _are_equal(previous, self._position)
        if self._is_stuck:
            run.attempt = attempt
        else:
            run.restart()
        return run.plan(error, None)

    def close(self) -> None:
        if self._passage:
            self._passage.close()
        self._run.close()


def _snapshot(value: Any, depth: int = 3) -> object:
    """Copy the plain containers in a value, which the stream may go on to change in place."""
    if depth and type(value) is dict:
        return {key: _snapshot(member, depth - 1) for key, member in value.items()}
    return value.copy() if type(value) in (dict, list, set) else value


def _are_equal(first: object, second: object) -> bool:
    try:
        return first == second
    except Exception:  # Such as arrays, which have no single answer.
        return False


def _replace_arguments(
    fn: Function, args: Args, kwargs: Kwargs, changes: Mapping[str, Any]
) -> tuple[Args, Kwargs]:
    if not isinstance(changes, Mapping):
        raise TypeError(
            "resume must return arguments by name, such as {'after': last.id}, "
            f"not a {type(changes).__name__}"
        )
    signature = signature_of(fn)
    bound = signature.bind(*args, **kwargs)
    bound.apply_defaults()
    parameters = signature.parameters.values()
    named = {p.name for p in parameters if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)}
    takes_any = any(p.kind is p.VAR_KEYWORD for p in parameters)
    if not takes_any and (unknown := changes.keys() - named):
        raise TypeError(f"resume returned {min(unknown)!r}, which {name_of(fn)} does not take")
    bound.arguments.update({name: changes[name] for name in changes.keys() & named})
    return bound.args, bound.kwargs | {name: changes[name] for name in changes.keys() - named}
