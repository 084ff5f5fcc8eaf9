"""Incident events, and what is counted and remembered about them."""
