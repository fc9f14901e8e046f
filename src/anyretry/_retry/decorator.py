from collections.abc import Callable
from functools import partial
from types import MethodType
from typing import Any, TypeVar, Unpack, overload

from anyretry._admission.guard import Guard
from anyretry._retry.apply import apply, apply_chosen
from anyretry._retry.policy import Policy
from anyretry._retry.rules import Rule
from anyretry._retry.settings import Options, checked
from anyretry._retry.streams import Resume
from anyretry._values.callables import Args, Function, name_of
from anyretry._values.hooks import hook
from anyretry._wrapping.wrapper import Build, decorate

F = TypeVar("F", bound=Callable[..., Any])


@overload
def retrying(
    policy: Policy | None = None,
    /,
    *,
    policy_from: Callable[[Any], Policy] | None = None,
    resume: Resume | None = None,
    **settings: Unpack[Options],
) -> Callable[[F], F]: ...
@overload
def retrying(fn: F, /) -> F: ...
def retrying(
    policy: Any = None,
    /,
    *,
    policy_from: Callable[[Any], Policy] | None = None,
    resume: Resume | None = None,
    **settings: Unpack[Options],
) -> Any:
    """Retry a function, a method or a generator, sync or async.

    Write ``@retrying`` for the default policy, ``@retrying(attempts=5)`` with any of the settings
    of :class:`Policy`, or ``@retrying(policy)`` to share one.

    :param policy: A shared policy. Any settings given too change it for this callable only.
    :param policy_from: Gives the policy at each call, from the first positional argument:
        ``lambda self: self.policy``.
    :param resume: For a generator, maps the last item delivered to the arguments, by name, that
        make it go on from there. Without it, a generator is retried only until its first item.
    """
    if policy is not None and not isinstance(policy, Policy):
        _refuse_mistakes(policy)
        return retrying(policy_from=policy_from, resume=resume, **settings)(policy)
    if resume is not None:
        hook("resume", resume, ["last_item"])

    build: Build
    if policy_from is None:
        if policy is None or settings:
            policy = Policy(**settings) if policy is None else policy.replace(**settings)
        build = partial(apply, policy, resume=resume)
    elif policy is None:
        # Find a bad setting now. Only the instance's policy knows whether the delays agree.
        Policy(**{"max_delay": None, **settings})  # type: ignore[arg-type]
        build = partial(
            _per_call, hook("policy_from", policy_from, ["self"]), checked(settings), resume
        )
    else:
        raise TypeError("give @retrying a policy or policy_from, not both")

    def decorator(fn: Function) -> Any:
        return decorate(fn, build, "@retrying")

    return decorator


def _refuse_mistakes(value: object) -> None:
    members: Any = value if isinstance(value, tuple | list) else [value]
    if members and all(isinstance(m, type) and issubclass(m, BaseException) for m in members):
        names = ", ".join(member.__name__ for member in members)
        raise TypeError(f"write @retrying(retry_on={names if len(members) == 1 else f'({names})'})")
    if isinstance(value, Guard):
        raise TypeError(f"write @retrying(guards=[{type(value).__name__}(...)])")
    if isinstance(value, Rule):
        raise TypeError("write @retrying(rules=[Rule(...)])")
    if isinstance(value, int):
        raise TypeError(f"write @retrying(attempts={value})")


def _per_call(
    policy_from: Function, settings: dict[str, Any], resume: Resume | None, fn: Function
) -> Function:
    bound = (fn.__self__,) if isinstance(fn, MethodType) else ()

    def choose(args: Args) -> Policy:
        if not (args := bound or args):
            raise TypeError(f"policy_from needs a positional argument, and {name_of(fn)} got none")
        policy = policy_from(args[0])
        if not isinstance(policy, Policy):
            raise TypeError(f"policy_from must return a Policy, not a {type(policy).__name__}")
        return policy._variant(settings) if settings else policy

    return apply_chosen(choose, fn, resume)
