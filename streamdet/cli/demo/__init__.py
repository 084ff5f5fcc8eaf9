"""`streamdet demo`."""
