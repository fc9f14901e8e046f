"""Sockets and TLS, queues, mail, file transfer and websockets."""

from typing import Any

from anyretry._classify.codes import mentions
from anyretry._classify.origins import frames_of, package_at
from anyretry._classify.verdict import (
    NETWORK,
    NO_EFFECT,
    PERMANENT,
    THROTTLED_MIDWAY,
    TRANSIENT,
    Answer,
    Rules,
    Verdict,
)


def _transient_if(condition: object) -> Verdict:
    return TRANSIENT if condition else PERMANENT


def _look_up(error: OSError) -> Answer:
    import socket  # Slow to import, but whoever met this error has it already.

    return NO_EFFECT if error.errno == socket.EAI_AGAIN else PERMANENT


def _end_of_file(error: EOFError) -> Answer:
    """These two report a dropped connection with the error that others use for a short file."""
    raisers = [package_at(frame) for frame in frames_of(error)[-1:]]
    return TRANSIENT if raisers in (["ftplib"], ["paramiko"]) else None


def _smtp(*codes: int) -> Verdict:
    """In SMTP, the reverse of HTTP, 4xx is temporary and 5xx is final."""
    return _transient_if(codes and all(400 <= code < 500 for code in codes))


def _ssh(error: Exception) -> Answer:
    return _transient_if(
        mentions(
            error,
            "Authentication timeout",
            "Error reading SSH protocol banner",
            "Key-exchange timed out",
            "Server connection dropped",
            "Timeout opening channel",
            "transport shut down or saw EOF",
        )
    )


def _websocket_closed(error: Any) -> Answer:
    if error.rcvd is not None and error.rcvd_then_sent is not False:
        # The peer is going away, has failed, is restarting or overloaded, or is a failed gateway.
        return _transient_if(error.rcvd.code in (1001, 1011, 1012, 1013, 1014))
    # Nobody said goodbye, or we hung up because our pings went unanswered.
    return _transient_if(error.sent is None or error.sent.code == 1011)


def _pika(error: Exception) -> Answer:
    # The class itself is for a failure to connect. Most of its subclasses are for a mistake.
    return NETWORK if type(error).__name__ == "AMQPConnectionError" else PERMANENT


# librdkafka marks an error as retriable only in its calls for transactions.
_KAFKA_NAMES = {
    *("_ALL_BROKERS_DOWN", "_MSG_TIMED_OUT", "_TIMED_OUT", "_TIMED_OUT_QUEUE", "_TRANSPORT"),
    *("COORDINATOR_LOAD_IN_PROGRESS", "COORDINATOR_NOT_AVAILABLE", "NOT_COORDINATOR"),
    *("LEADER_NOT_AVAILABLE", "NOT_LEADER_FOR_PARTITION", "NOT_ENOUGH_REPLICAS"),
    *("NETWORK_EXCEPTION", "REQUEST_TIMED_OUT", "_WAIT_COORD"),
}


def _confluent(error: Any) -> Answer:
    cause = error.args[0]
    if cause.fatal() or cause.txn_requires_abort():
        return PERMANENT
    if cause.name() == "THROTTLING_QUOTA_EXCEEDED":
        return THROTTLED_MIDWAY
    return _transient_if(cause.retriable() or cause.name() in _KAFKA_NAMES)


_KAFKA: Rules = {
    "KafkaTimeoutError": TRANSIENT,
    "ThrottlingQuotaExceeded": THROTTLED_MIDWAY,
    "ThrottlingQuotaExceededError": THROTTLED_MIDWAY,
    "KafkaError": lambda error: _transient_if(error.retriable),
}

RULES: dict[str, Rules] = {
    # Sockets
    "asyncio": {"IncompleteReadError": TRANSIENT},
    "builtins": {
        "ConnectionRefusedError": NO_EFFECT,
        "BrokenPipeError": TRANSIENT,
        "ConnectionAbortedError": TRANSIENT,
        "ConnectionResetError": TRANSIENT,
        "TimeoutError": TRANSIENT,
        "EOFError": _end_of_file,
    },
    "socket": {"gaierror": _look_up},
    "ssl": {
        "SSLEOFError": TRANSIENT,
        "SSLSyscallError": TRANSIENT,
        "SSLZeroReturnError": TRANSIENT,
        "SSLError": lambda e: _transient_if(mentions(e, "UNEXPECTED_EOF", "BAD_RECORD_MAC")),
    },
    "trio": {"TooSlowError": TRANSIENT},
    # Queues
    "aiokafka": _KAFKA,
    "amqp": {"RecoverableConnectionError": TRANSIENT, "AMQPError": PERMANENT},
    # By the time of its Retry, Celery has queued the task again. We would queue it twice.
    "celery": {"TaskPredicate": PERMANENT, "MaxRetriesExceededError": PERMANENT},
    "cimpl": {"KafkaException": _confluent},
    "confluent_kafka": {"KafkaException": _confluent},
    "kafka": _KAFKA,
    "pika": {
        "AMQPConnectorStackTimeout": TRANSIENT,
        "AMQPHeartbeatTimeout": TRANSIENT,
        "ConnectionBlockedTimeout": TRANSIENT,
        # The broker is shutting down, or has failed.
        "ConnectionClosedByBroker": lambda e: _transient_if(e.reply_code in (320, 541)),
        # Its guess when a broker hangs up before its greeting, as one that is starting does.
        "IncompatibleProtocolError": lambda e: _transient_if(mentions(e, "StreamLostError")),
        "StreamLostError": TRANSIENT,
        "AMQPConnectionError": _pika,
    },
    # Mail, files and websockets
    "aiosmtplib": {
        "SMTPRecipientsRefused": lambda e: _smtp(*(each.code for each in e.recipients)),
        "SMTPResponseException": lambda e: _smtp(e.code),
    },
    "ftplib": {"error_temp": TRANSIENT},
    "paramiko": {"NoValidConnectionsError": NO_EFFECT, "SSHException": _ssh},
    "smtplib": {
        "SMTPRecipientsRefused": lambda e: _smtp(*(code for code, _ in e.recipients.values())),
        "SMTPResponseException": lambda e: _smtp(e.smtp_code),
        "SMTPServerDisconnected": lambda e: _transient_if(not mentions(e, "run connect() first")),
    },
    "websockets": {
        "ConnectionClosed": _websocket_closed,
        "InvalidMessage": lambda e: TRANSIENT if isinstance(e.__cause__, EOFError) else None,
    },
}
