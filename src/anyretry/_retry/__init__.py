"""The policy and its decorator, the decision after each failure, and the loops that obey it."""
