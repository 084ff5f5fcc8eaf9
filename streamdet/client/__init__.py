"""Producers and subscribers of a running daemon."""
