"""One call's retries, step by step, the same for sync and async."""

import inspect
from typing import Any

from anyretry._admission.outcome import is_judged_result, judged_call
from anyretry._errors import Rejected, is_final, unawaited
from anyretry._retry.decision import objection
from anyretry._retry.record import Record
from anyretry._safety.failures import is_unrelated
from anyretry._safety.responses import aclose_response, close_response, responses_in
from anyretry._safety.writes import SENDERS
from anyretry._scopes.retries import Retry
from anyretry._scopes.scope import Level, current_level
from anyretry._scopes.token import raise_if_set
from anyretry._waiting.latch import any_set
from anyretry._waiting.runtimes import cancel_requests, hides_cancellation

CANNOT_AWAIT_HOOK = "before_retry is async, so the call must be too: use `async def`, or acall"


class Run(Record):
    """A driver calls `begin`, makes an attempt, reports it, and sleeps if told to go on."""

    __slots__ = ()

    def sleep(self) -> Any:
        """Sleep for `delay`, or until a token is cancelled. In an async run, await the result."""
        clock = self.policy._clock
        if self.dropped and self.is_async:
            return self._close_and_sleep()
        while self.dropped:
            close_response(self.dropped.pop())
        return (clock.asleep if self.is_async else clock.sleep)(self.delay or 0.0, self.cancels)

    async def _close_and_sleep(self) -> None:
        while self.dropped:
            await aclose_response(self.dropped.pop())
        if self.is_over:
            raise_if_set(self.cancels)
        await self.sleep()

    def begin(self) -> None:
        """Start the planned attempt, or go back into the current one, unless a token forbids it."""
        cancel = self.policy.cancel
        if self.delay is not None:
            if self.cancels and any_set(self.cancels):
                self.emit("gave_up", reason="cancelled")
                raise_if_set(self.cancels)
            self.attempt += 1
            self.waited += self.delay
            self.delay = None
        elif cancel or current_level().cancels:
            raise_if_set(self.cancel_latches())
        if self.failed_at is not None:
            self.level = level = Retry(self.attempt, cancel, self.deadline)
            level.clock, level.failed_at = self.policy._clock, self.failed_at
        elif cancel or self.deadline or current_level().alarms:
            self.level = Level(1, cancel, self.deadline)

    def repair(self) -> None:
        if self.repair_for is not None and inspect.iscoroutine(pending := self._call_hook()):
            raise unawaited(pending, CANNOT_AWAIT_HOOK)

    async def arepair(self) -> None:
        if self.repair_for is not None and inspect.isawaitable(pending := self._call_hook()):
            await pending

    def _call_hook(self) -> object:
        event, self.repair_for = self.repair_for, None
        return event and self.terms.before_retry and self.terms.before_retry(event)

    def end(self) -> None:
        """Leave the running attempt's level, if there is one."""
        if self.level is not None:
            self.level.close()
            self.level = None

    def close(self) -> None:
        self.repair_for = self.dropped = None
        if self.level is not None:
            self.end()

    def succeeded(self, result: object = None) -> None:
        self.end()
        if self.attempt > 1:
            self.emit("recovered", result=result)

    def is_unwanted(self, result: object) -> bool:
        """Report a result. If the policy would retry it, `unpack` it and `plan`."""
        if (is_unwanted := self.policy._is_unwanted) is not None and is_unwanted(result):
            self.end()
            return True
        self.succeeded(result)
        return False

    def unpack(self, result: Any) -> Any:
        self.terms = self.policy._terms
        if is_judged_result(result):
            self.gates, result = result.gates, result.result
        return result

    def failed(self, error: BaseException) -> bool:
        """Report an error, and tell whether to try again."""
        return self.is_retryable(error) and self.plan(error, None)

    def is_retryable(self, error: BaseException) -> bool:
        """The first half of `failed`: end the attempt, and give up if the error itself says to."""
        if self.level is not None:
            self.end()
        if is_final(error):
            return False
        policy = self.policy
        call = judged_call(error) if policy.guards else None
        if self.is_async and self._task_was_cancelled(error):
            self.emit("gave_up", error, reason="cancelled")
            return False
        if call is not None:
            match, self.gates = call.ruling, call.gates
        else:
            match = policy._match(error, self.attempt)
            if policy.guards:
                self.gates = policy._plan(self.is_async).gates
        if match is None:
            self.give_up(error)
            return False
        self.matched_by, self.terms = match
        return True

    def give_up(self, error: BaseException) -> None:
        self.end()
        if not is_final(error):
            reason = "rejected" if isinstance(error, Rejected) else "permanent"
            self.emit("gave_up", error, reason=reason)

    def _task_was_cancelled(self, error: BaseException) -> bool:
        earlier, self.cancel_requests = self.cancel_requests, cancel_requests()
        return hides_cancellation(error, earlier)

    def plan(self, error: BaseException | None, result: object) -> bool:
        """Decide on a retryable outcome, and announce the decision."""
        if self.failed_at is None:
            self.failed_at = self.policy._clock.now()
        outcome = result if error is None else error
        is_simple = error is not None and is_unrelated(error, SENDERS)
        if (reason := objection(self, outcome, error, is_simple)) is None:
            self.dropped = None if is_simple else responses_in(outcome)
            self.repair_for = self.emit("retry", error, result)
            return True
        self.emit("gave_up", error, result, reason)
        if reason != "cancelled":
            return False
        # The caller gets the token's reason, so a response is dropped here too.
        if self.is_async and (responses := responses_in(outcome)):
            self.dropped, self.is_over, self.delay = responses, True, 0.0
            return True  # Closing must be awaited, so `sleep` does it, and then raises.
        close_response(outcome)
        raise_if_set(self.cancels)
        return False
