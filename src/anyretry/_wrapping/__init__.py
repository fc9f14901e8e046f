"""Standing in for a function or a generator, so well that callers cannot tell."""
