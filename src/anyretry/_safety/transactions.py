"""Connections that outlive a failed attempt, and are still in its transaction."""

from anyretry._values.callables import Args, Function, Kwargs


def leaves_transaction_open(error: BaseException, fn: Function, args: Args, kwargs: Kwargs) -> bool:
    if type(error).__module__ != "sqlite3":
        return False
    connections = (v for v in (*args, *kwargs.values()) if type(v).__module__ == "sqlite3")
    return any(getattr(connection, "in_transaction", False) for connection in connections)
