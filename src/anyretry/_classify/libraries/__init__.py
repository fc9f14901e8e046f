"""What is particular to each library. To teach anyretry a new one, add a row to its family.

A row maps class names in one top-level package to a verdict, an `Unless`, or a function that gives
one of those or None. The nearest class in an error's ancestry counts. Where no row answers, the
general rules in `judge` do: the HTTP status, SQLSTATE, errno, and the cause.
"""

from anyretry._classify.libraries import aws, databases, http_clients, protocols, sdks
from anyretry._classify.verdict import NETWORK, Rules

RULES: dict[str, Rules] = (
    http_clients.RULES | sdks.RULES | aws.RULES | databases.RULES | protocols.RULES
)

# Libraries give their own network errors these names. Only the class itself counts, not its
# ancestors: redis-py, for one, derives its wrong-password error from its ConnectionError.
COMMON_NAMES: Rules = dict.fromkeys(
    ("ConnectionError", "ConnectionTimeout", "ConnectTimeout", "ReadTimeout", "TimeoutError"),
    NETWORK,
)
