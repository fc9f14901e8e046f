"""One call's retries. Every decision is made here, the same for sync and async."""

import inspect
from typing import Any

from anyretry._admission.contract import Contract
from anyretry._admission.outcome import is_judged_result, judged_call
from anyretry._classify.http import is_transient_response
from anyretry._errors import AttemptTimeout, Rejected, is_final, unawaited
from anyretry._events.event import Event, EventKind
from anyretry._events.listeners import is_heard, publish
from anyretry._retry.settings import Settings
from anyretry._retry.terms import Terms
from anyretry._safety.own import KnowsItsHazards
from anyretry._safety.responses import aclose_response, close_response, responses_in
from anyretry._safety.spent import any_argument, is_one_shot, is_spent
from anyretry._safety.transactions import leaves_transaction_open
from anyretry._safety.writes import may_have_applied
from anyretry._scopes import scope
from anyretry._scopes.token import raise_if_set
from anyretry._values.callables import Args, Kwargs, instance_of, name_of
from anyretry._waiting.clock import Deadline, deadline_in
from anyretry._waiting.latch import Latch, any_set
from anyretry._waiting.runtimes import cancel_requests, hides_cancellation

CANNOT_AWAIT_HOOK = "before_retry is async, so the call must be too: use `async def`, or acall"


class Run:
    """A driver calls `begin`, makes an attempt, reports it, and sleeps if told to go on."""

    __slots__ = (
        *(
            "_tallies",
            "_terms",
            "_cancels",
            "_deadline",
            "_dropped",
            "_gates",
            "_is_over",
            "_level",
            "_match",
        ),
        *("_waited", "args", "attempt", "cancel_requests", "delay", "fn", "idempotent"),
        *("is_async", "kwargs", "policy", "repair_for"),
    )

    def __init__(
        self, policy: Settings, fn: Any, args: Args, kwargs: Kwargs, is_async: bool
    ) -> None:
        self.policy = policy
        self.fn = fn
        self.args = args
        self.kwargs = kwargs
        self.is_async = is_async
        self.idempotent = policy.idempotent
        self.delay: float | None = None  # The sleep before the next attempt, if one is planned.
        self.repair_for: Event | None = None  # All that holds an error through that sleep.
        self._level: scope.Level | None = None
        self._cancels: tuple[Latch, ...] = ()  # What ends that sleep early.
        self._dropped: list[Any] | None = None  # HTTP responses to close before it.
        self._is_over = False  # Cancelled, with only those left to close.
        self._match: str | None = None  # Why the last error was retryable.
        self._terms = policy._terms  # Those that govern the last failure.
        self._gates: tuple[Contract, ...] = ()  # Those that the last attempt went through.
        self.cancel_requests = 0  # How many the task was known to have before this attempt.
        self.restart()

    def restart(self) -> None:
        policy = self.policy
        self.attempt = 1
        self._waited = 0.0
        self._tallies: dict[Terms, tuple[int, float]] = {}  # Failures, and the last backoff.
        self._deadline: Deadline | None = None
        if policy.max_time is not None:
            self._deadline = deadline_in(policy.max_time, policy._clock, in_loop=self.is_async)

    def sleep(self) -> Any:
        """Sleep for `delay`, or until a token is cancelled. In an async run, await the result."""
        clock = self.policy._clock
        if self._dropped and self.is_async:
            return self._close_and_sleep()
        while self._dropped:
            close_response(self._dropped.pop())
        return (clock.asleep if self.is_async else clock.sleep)(self.delay or 0.0, self._cancels)

    async def _close_and_sleep(self) -> None:
        while self._dropped:
            await aclose_response(self._dropped.pop())
        if self._is_over:
            raise_if_set(self._cancels)
        await self.sleep()

    def begin(self) -> None:
        """Start the planned attempt, or go back into the current one, unless a token forbids it."""
        cancel, outer = self.policy.cancel, scope.current_level()
        if self.delay is not None:
            if self._cancels and any_set(self._cancels):
                self._emit("gave_up", reason="cancelled")
                raise_if_set(self._cancels)
            self.attempt += 1
            self._waited += self.delay
            self.delay = None
        elif cancel or outer.cancels:
            raise_if_set(self._cancel_latches())
        if self.attempt > 1 or cancel or self._deadline or outer.alarms:
            self._level = scope.Level(self.attempt, cancel, self._deadline)

    def repair(self) -> None:
        if self.repair_for is not None and inspect.iscoroutine(pending := self._call_hook()):
            raise unawaited(pending, CANNOT_AWAIT_HOOK)

    async def arepair(self) -> None:
        if self.repair_for is not None and inspect.isawaitable(pending := self._call_hook()):
            await pending

    def _call_hook(self) -> object:
        event, self.repair_for = self.repair_for, None
        return event and self._terms.before_retry and self._terms.before_retry(event)

    def end(self) -> None:
        """Leave the running attempt's level, if there is one."""
        if self._level is not None:
            self._level.close()
            self._level = None

    def close(self) -> None:
        self.repair_for = self._dropped = None
        if self._level is not None:
            self.end()

    def succeeded(self, result: object = None) -> None:
        self.end()
        if self.attempt > 1:
            self._emit("recovered", result=result)

    def is_unwanted(self, result: object) -> bool:
        """Report a result. If the policy would retry it, `unpack` it and `plan`."""
        if (is_unwanted := self.policy._is_unwanted) is not None and is_unwanted(result):
            self.end()
            return True
        self.succeeded(result)
        return False

    def unpack(self, result: Any) -> Any:
        if is_judged_result(result):
            self._gates, result = result.gates, result.result
        return result

    def failed(self, error: BaseException) -> bool:
        """Report an error, and tell whether to try again."""
        return self.is_retryable(error) and self.plan(error, None)

    def is_retryable(self, error: BaseException) -> bool:
        """The first half of `failed`: end the attempt, and give up if the error itself says to."""
        self.end()
        if is_final(error):
            return False
        policy = self.policy
        call = judged_call(error) if policy.guards else None
        if self.is_async and self._task_was_cancelled(error):
            self._emit("gave_up", error, reason="cancelled")
            return False
        if call is None:
            self._gates = policy._plan(self.is_async).gates if policy.guards else ()
            match = policy._match(error, self.attempt)
        else:
            match, self._gates = call.match, call.gates
        if match is None:
            self.give_up(error)
            return False
        self._match, self._terms = match
        return True

    def give_up(self, error: BaseException) -> None:
        self.end()
        if not is_final(error):
            reason = "rejected" if isinstance(error, Rejected) else "permanent"
            self._emit("gave_up", error, reason=reason)

    def _task_was_cancelled(self, error: BaseException) -> bool:
        earlier, self.cancel_requests = self.cancel_requests, cancel_requests()
        return hides_cancellation(error, earlier)

    def plan(self, error: BaseException | None, result: object) -> bool:
        """Decide on a retryable outcome, and announce the decision."""
        outcome = result if error is None else error
        if error is None:
            self._terms = self.policy._terms
        objection = self._objection(outcome, error)
        if objection is None:
            self._dropped = responses_in(outcome)
            self.repair_for = self._emit("retry", error, result)
            return True
        self._emit("gave_up", error, result, objection)
        if objection != "cancelled":
            return False
        # The caller gets the token's reason, so a response is dropped here too.
        if self.is_async and (responses := responses_in(outcome)):
            self._dropped, self._is_over, self.delay = responses, True, 0.0
            return True  # Closing must be awaited, so `sleep` does it, and then raises.
        close_response(outcome)
        raise_if_set(self._cancels)
        return False

    def _objection(self, outcome: object, error: BaseException | None) -> str | None:
        """Give the first reason not to retry. If there is none, pay for it and set `delay`."""
        policy, terms = self.policy, self._terms
        failures, backoff = self._tallies.get(terms, (0, 0.0))
        failures += 1
        scoped = scope.current_level() is not scope.ROOT
        allowances = scope.allowances() if scoped else ()
        if failures == terms.attempts or (allowances and scope.any_empty(allowances)):
            return "exhausted"
        self._cancels = self._cancel_latches() if scoped or policy.cancel else ()
        if self._cancels and any_set(self._cancels):
            return "cancelled"
        hint = terms.hint_in(outcome)
        open_for = max([gate._stays_open_for() for gate in self._gates]) if self._gates else 0.0
        if hint > terms.longest_hint:
            return "hint_too_long"
        delay = backoff = terms.jittered(failures, backoff)
        self._tallies[terms] = failures, backoff
        if hint:
            delay = min(hint + backoff, terms.longest_sleep)
        if open_for and open_for <= policy._patience_for_circuit():
            delay = max(delay, min(open_for + backoff, max(open_for, terms.longest_sleep)))
        if (scoped or self._deadline) and delay > scope.seconds_left(self._deadline):
            return "deadline"
        if open_for > delay:
            return "circuit_open"
        if hazard := self._hazard(outcome, error):
            return hazard
        if allowances and not scope.spend_retry(allowances):
            return "exhausted"  # Another call took the last one meanwhile.
        if policy.budget is not None and not policy.budget._withdraw():
            scope.refund_retry(allowances)
            return "budget"
        self.delay = delay
        return None

    def _hazard(self, outcome: object, error: BaseException | None) -> str | None:
        """Give the first way in which another attempt would duplicate or lose work."""
        if issubclass(type(self.fn), KnowsItsHazards):
            return self.fn.hazard(outcome, None if error is None else self._match)  # type: ignore[no-any-return]
        policy = self.policy
        if error is None:
            by_default = policy.retry_on_result is is_transient_response
        else:
            by_default = self._match == "transient"  # Any other yes is the user's own decision.
        if by_default and not self.idempotent and may_have_applied(outcome):
            return "may_have_applied"
        if (
            error is not None
            and self._terms.before_retry is None  # Which may roll back.
            and leaves_transaction_open(error, self.fn, self.args, self.kwargs)
        ):
            return "open_transaction"
        if not policy.allow_spent_arguments:
            # An abandoned attempt may yet read an argument that is still whole.
            abandoned = type(error) is AttemptTimeout and error.still_running
            if any_argument(
                self.fn, self.args, self.kwargs, is_one_shot if abandoned else is_spent
            ):
                return "spent_argument"
        return None

    def _cancel_latches(self) -> tuple[Latch, ...]:
        own = self.policy.cancel
        return scope.cancel_latches() if own is None else (own._latch, *scope.cancel_latches())

    def _emit(
        self,
        kind: EventKind,
        error: BaseException | None = None,
        result: object = None,
        reason: str | None = None,
    ) -> Event | None:
        """Publish an event, and give it back if `before_retry` will want it."""
        policy = self.policy
        wanted = kind == "retry" and self._terms.before_retry is not None
        if not wanted and policy.on_event is None and not is_heard(kind, reason):
            return None
        event = Event(
            kind,
            policy.name or name_of(self.fn),
            self.attempt,
            self.delay if kind == "retry" else None,
            self._waited,
            error,
            result,
            reason,
            instance_of(self.fn, self.args),
        )
        publish(event, policy.on_event)
        return event if wanted else None
