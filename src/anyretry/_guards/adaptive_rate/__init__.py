"""A rate limit that finds the backend's quota."""
