"""The adaptive method: clusters, seasons, channels and self-calibrating thresholds."""
