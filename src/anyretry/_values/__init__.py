"""Looking at what users pass: callables, settings and arguments."""
