"""The settings schema, its validation and its loader."""
