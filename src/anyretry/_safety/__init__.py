"""Signs that another attempt would duplicate work, lose it, or leak a connection."""
