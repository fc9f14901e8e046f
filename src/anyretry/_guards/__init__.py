"""The stateful half of the toolkit: objects that are built once and shared by every caller."""
