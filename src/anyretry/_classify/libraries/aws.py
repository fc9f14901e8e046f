"""botocore and boto3. What any of botocore's retry modes would retry is transient."""

from typing import Any

from anyretry._classify.http import by_status, status_of
from anyretry._classify.origins import frames_of, held_in, is_a
from anyretry._classify.verdict import (
    CONNECTING,
    NETWORK,
    NO_EFFECT,
    PERMANENT,
    THROTTLED,
    THROTTLED_MIDWAY,
    TRANSIENT,
    Answer,
    Rules,
    Verdict,
)

# In the spelling of `_plain`. Any code that mentions throttling is throttling too.
_CODES = {
    "bandwidthlimitexceeded": THROTTLED,
    "provisionedthroughputexceeded": THROTTLED,
    "requestlimitexceeded": THROTTLED,
    "slowdown": THROTTLED,
    "toomanyrequests": THROTTLED,
    "priorrequestnotcomplete": THROTTLED_MIDWAY,
    "transactioninprogress": THROTTLED_MIDWAY,
    "conditionalrequestconflict": NO_EFFECT,
    "operationaborted": NO_EFFECT,
    "transactionconflict": NO_EFFECT,
    "baddigest": TRANSIENT,
    "idpcommunicationerror": TRANSIENT,
    "replicatedwriteconflict": TRANSIENT,
    "requesttimeout": TRANSIENT,
}
# In an event stream, an error has no status to go by.
_IN_STREAMS = ("internal", "modelstreamerror", "timeout", "unavailable")


def _plain(code: str) -> str:
    """Services differ in the case of a code, and in whether it ends in "Exception"."""
    return code.lower().removesuffix("exception")


def _by_code(code: str) -> Verdict | None:
    # Without its suffix this one is IAM's or CloudFormation's, and a fixed quota.
    if "throttl" in code.lower() or code.lower() == "limitexceededexception":
        return THROTTLED
    return _CODES.get(_plain(code))


def _client_error(error: Any) -> Answer:
    details = error.response.get("Error", {})
    code = str(details.get("Code"))
    verdict = _by_code(code) or _by_code(str(details.get("QueryErrorCode")))
    if is_a(error, "botocore.EventStreamError"):
        if verdict is not None:
            return verdict._replace(no_effect=False)
        return TRANSIENT if any(word in _plain(code) for word in _IN_STREAMS) else PERMANENT
    if reasons := error.response.get("CancellationReasons"):
        return _cancelled([str(reason.get("Code")) for reason in reasons])
    # botocore renews its credentials on this. A subclass is about some token in the request.
    if _plain(code) == "expiredtoken" and type(error).__name__ == "ClientError":
        return NO_EFFECT
    verdict = verdict or _by_model(error, code) or by_status(error)
    return TRANSIENT if verdict is PERMANENT and status_of(error) in (500, 509) else verdict


def _cancelled(codes: list[str]) -> Verdict:
    """Judge a DynamoDB transaction, which can succeed only if each of its items can."""
    verdicts = [_by_code(code) or PERMANENT for code in codes if code != "None"]
    if not verdicts or PERMANENT in verdicts:
        return PERMANENT
    return THROTTLED if THROTTLED in verdicts else NO_EFFECT


def _by_model(error: Exception, code: str) -> Verdict | None:
    """Ask the service's own model, which marks some errors of some operations as retryable."""
    for operation in held_in(frames_of(error)[-1:], "botocore.OperationModel"):
        for shape in operation.error_shapes:
            if shape.error_code == code and (mark := shape.metadata.get("retryable")) is not None:
                if mark.get("throttling"):
                    return THROTTLED
                verdict = by_status(error)
                return verdict if verdict and verdict.transient else TRANSIENT
    return None


RULES: dict[str, Rules] = {
    "boto3": {},  # Its errors for a failed transfer are judged by the one that it caught.
    "botocore": {
        "ClientError": _client_error,
        "ChecksumError": TRANSIENT,
        "ConnectTimeoutError": CONNECTING,
        "EndpointConnectionError": CONNECTING,
        "ConnectionError": NETWORK,
        "IncompleteReadError": TRANSIENT,
        "ReadTimeoutError": TRANSIENT,
        "HTTPClientError": NETWORK,
    },
}
