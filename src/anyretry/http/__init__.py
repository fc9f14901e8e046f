"""Put every request of an existing HTTP client under a policy."""

from anyretry.http._protect import protect

__all__ = ["protect"]
