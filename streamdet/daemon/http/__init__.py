"""The read-only HTTP server: metrics, health and the dashboard API."""
