"""A bulkhead that finds the backend's capacity."""
