"""The scorer that fits a model to a rolling window: its state, its row loop and its commands."""
