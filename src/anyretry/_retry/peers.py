"""What other retry libraries call their settings, so that a slip gets our name for an answer."""

from collections.abc import Collection

from anyretry._values.checks import nearest

_ADVICE = {
    "max_tries max_attempts tries stop_max_attempt_number": "use attempts",
    "retries max_retries num_retries total": "use attempts, which counts the first call too",
    "stop": "use attempts or max_time",
    "timeout deadline stop_max_delay": "use max_time, or guards=[Timeout(...)] for each attempt",
    "wait wait_gen": "use base_delay, multiplier, min_delay and max_delay, or backoff",
    "wait_initial initial factor backoff_factor wait_exponential_multiplier": "use base_delay",
    "delay interval wait_fixed": "use base_delay, with multiplier=1 for a fixed delay",
    "wait_max max_value max_wait maximum backoff_max wait_exponential_max": "use max_delay",
    "wait_min min_wait": "use min_delay",
    "wait_exp_base exp_base base": "use multiplier",
    "wait_jitter backoff_jitter": "use jitter, which may be a duration",
    "on retry exception exceptions retry_on_exception status_forcelist": "use retry_on",
    "predicate": "use retry_on for errors, or retry_on_result",
    "giveup": "use retry_on, with a predicate that says when to go on",
    "before_sleep after on_backoff on_giveup on_success": "use on_event",
    "before": "use before_retry",
    "logger backoff_log_level giveup_log_level": "use on_event=log_to(logger, level=...)",
    "retry_error_callback raise_on_giveup": "use @fallback(..., on=...) above @retrying",
    "reraise retry_error_cls": "leave it out, since the last error is always raised as it is",
    "respect_retry_after_header": "use delay_hint, which by default obeys Retry-After",
    "allowed_methods": "use idempotent",
    "sleep": "use clock",
}


def advice_for(name: str, known: Collection[str]) -> str:
    """Say what to write in place of a setting that does not exist."""
    for names, advice in _ADVICE.items():
        if name in names.split():
            return advice
    return nearest(name, known)
