"""How a call gets through its guards, whichever they are."""
