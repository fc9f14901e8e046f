"""Cancel tokens, and the limits that reach down through nested calls."""
