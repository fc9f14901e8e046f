"""A check for each row of the guide, by section."""
