"""Snapshot formats and the stores in the state directory."""
