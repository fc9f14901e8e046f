"""Whether a retryable outcome gets another attempt, and when. Nothing here waits."""

from anyretry._classify.http import is_transient_response, retry_after
from anyretry._errors import AttemptTimeout
from anyretry._retry.record import Record
from anyretry._safety.failures import failures_in
from anyretry._safety.own import KnowsItsHazards
from anyretry._safety.spent import any_argument, is_one_shot, is_spent
from anyretry._safety.transactions import leaves_transaction_open
from anyretry._safety.writes import is_refusal, may_have_applied
from anyretry._scopes import scope
from anyretry._waiting.latch import any_set


def objection(
    call: Record, outcome: object, error: BaseException | None, is_simple: bool
) -> str | None:
    """Give the first reason not to retry. If there is none, pay for the retry and set `delay`.

    A simple error holds no response or hint, and comes from no client or driver.
    """
    policy, terms = call.policy, call.terms
    failures, backoff = call.tallies.get(terms, (0, 0.0))
    failures += 1
    scoped = scope.current_level() is not scope.ROOT
    allowances = scope.allowances() if scoped else ()
    if failures == terms.attempts or (allowances and scope.any_empty(allowances)):
        return "exhausted"
    call.cancels = call.cancel_latches() if scoped or policy.cancel else ()
    if call.cancels and any_set(call.cancels):
        return "cancelled"

    hint = 0.0 if is_simple and policy.delay_hint is retry_after else terms.hint_in(outcome)
    if hint > terms.longest_hint:
        return "hint_too_long"
    backoff = terms.jittered(failures, backoff)
    call.tallies[terms] = failures, backoff
    open_for = max([gate._stays_open_for() for gate in call.gates]) if call.gates else 0.0
    if open_for and open_for <= policy._patience_for_circuit():
        hint = max(hint, open_for)
    delay = max(hint, min(hint + backoff, terms.longest_sleep)) if hint else backoff
    if (scoped or call.deadline) and delay > scope.seconds_left(call.deadline):
        return "deadline"
    if open_for > delay:
        return "circuit_open"

    if hazard := _hazard(call, outcome, error, is_simple):
        return hazard
    if allowances and not scope.spend_retry(allowances):
        return "exhausted"  # Another call took the last one meanwhile.
    if policy.budget is not None and not policy.budget._withdraw():
        scope.refund_retry(allowances)
        return "budget"
    call.delay = delay
    return None


def _hazard(
    call: Record, outcome: object, error: BaseException | None, is_simple: bool
) -> str | None:
    """Give the first way in which another attempt would duplicate or lose work."""
    if issubclass(type(call.fn), KnowsItsHazards):
        return call.fn.hazard(outcome, None if error is None else call.matched_by)  # type: ignore[no-any-return]
    policy = call.policy
    if not is_simple and not is_refusal(outcome):
        if error is None:
            by_default = policy.retry_on_result is is_transient_response
        else:
            by_default = call.matched_by == "transient"  # Any other yes is the user's decision.
        failures = failures_in(outcome)
        if by_default and not call.idempotent and may_have_applied(outcome, failures):
            return "may_have_applied"
        if (
            error is not None
            and call.terms.before_retry is None  # Which may roll back.
            and leaves_transaction_open(failures, call.fn, call.args, call.kwargs)
        ):
            return "open_transaction"
    if not policy.allow_spent_arguments:
        # An abandoned attempt may yet read an argument that is still whole.
        abandoned = type(error) is AttemptTimeout and error.still_running
        if any_argument(call.fn, call.args, call.kwargs, is_one_shot if abandoned else is_spent):
            return "spent_argument"
    return None
