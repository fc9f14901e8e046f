"""The circuit breaker: its gate, its state as a value, and where that state is kept."""
