"""The stateless half: settings, the decision after each failure, and the loops that obey it."""
