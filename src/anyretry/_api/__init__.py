"""What users call: `Policy`, `retrying`, and the ways to configure and apply them."""
