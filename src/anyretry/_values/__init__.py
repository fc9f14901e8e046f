"""Looking at what users pass: callables and settings."""
