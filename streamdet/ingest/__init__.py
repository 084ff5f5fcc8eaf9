"""Decodes messages and files into rows, blocks and log lines. Holds no model state."""
