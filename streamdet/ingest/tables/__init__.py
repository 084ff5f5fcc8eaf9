"""Converts delimited text and data frames to rows. Polars parses; this package infers what the cells mean."""
