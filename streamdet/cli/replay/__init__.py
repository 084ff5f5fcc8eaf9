"""`streamdet replay`."""
