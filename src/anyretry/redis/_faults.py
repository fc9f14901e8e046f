"""What an error from Redis means. Its text is never logged, since that can quote a password."""

import ssl

import redis
from redis.exceptions import NoPermissionError

from anyretry._events.event import error_type

COMMANDS = (
    "+eval +time +get +set +del +pttl +pexpire +hgetall +hset +hdel +zadd +zrem +zcard "
    "+zremrangebyscore"
)
CLUSTER_COMMANDS = "+cluster|slots +command +asking"
LISTENING = "+client|id +client|tracking +subscribe +ping &__redis__:invalidate"

JUNK = (
    "Redis at %s holds something of another type in %s, or in a key of the same name beside it. "
    "Delete that key, or give the store another prefix. Until then, what uses it is not shared"
)
DEAF = (
    "Redis at %s will not announce changes, so breakers read their circuits while they are in use. "
    f"To be told instead, allow this user {LISTENING}"
)

_LONGEST_CHAIN = 10


def is_junk(error: Exception) -> bool:
    """Tell whether the error is about one key, which holds something of another type."""
    return isinstance(error, redis.ResponseError) and "wrong kind of value" in str(error)


def describe(error: Exception, prefix: str, *, was_reached: bool) -> str:
    """Word an error to follow "Redis at ...", with the fix if it is one of setting up."""
    cause: BaseException | None = error
    for _ in range(_LONGEST_CHAIN):
        if cause is None:
            break
        if fix := _fix_for(cause, prefix):
            return f"cannot be used as it is set up ({error_type(cause)}): {fix}"
        cause = cause.__cause__ or cause.__context__
    if was_reached:
        return f"failed ({error_type(error)})"
    return (
        f"has not been reached ({error_type(error)}): check its address. If it uses TLS, the URL "
        "must start with rediss://, and may need ssl_certfile; if not, with redis://"
    )


def _fix_for(error: BaseException, prefix: str) -> str | None:
    text = str(error).lower()
    if isinstance(error, ssl.SSLCertVerificationError):
        return (
            f"its TLS certificate is not trusted ({error.verify_message}). Give its authority's "
            "file as ssl_ca_certs, and use the host name that is on the certificate"
        )
    if isinstance(error, ssl.SSLError) and not isinstance(
        error, ssl.SSLEOFError | ssl.SSLZeroReturnError | ssl.SSLSyscallError
    ):
        return (
            f"TLS failed ({error.reason}). Use redis:// if the server has no TLS, and give "
            "ssl_certfile and ssl_keyfile if it asks for a client's certificate"
        )
    if isinstance(error, FileNotFoundError | PermissionError):
        return "this process cannot open its socket, or a file that its TLS options name"
    if not isinstance(error, redis.RedisError):
        return None
    if isinstance(error, redis.AuthenticationError) or "wrongpass" in text:
        return "it wants another user name or password. In a URL, percent-encode / ? # @"
    if (
        isinstance(error, NoPermissionError)
        or "user executing the script" in text
        or "acl " in text
    ):
        return (
            f"its ACL must allow this user ~{prefix}:* {COMMANDS}, "
            f"and on a cluster {CLUSTER_COMMANDS}"
        )
    if "db index is out of range" in text or "select is not allowed" in text:
        return "it has no database of that number"
    return None
