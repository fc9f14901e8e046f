"""Limits, bulkheads and circuits that many workers share. Needs the ``redis`` extra."""

from anyretry.redis._store import RedisStore

__all__ = ["RedisStore"]
