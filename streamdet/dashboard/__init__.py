"""The data and the HTML of the live page and the report, built from the engine's read models."""
