"""Runs too long for CI. Each ends by itself, prints its figures, and exits with 1 if they are wrong."""
