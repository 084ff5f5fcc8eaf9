"""Rows to scores, causes and incident events. No I/O and no clock."""
