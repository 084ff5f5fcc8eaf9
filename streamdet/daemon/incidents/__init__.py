"""The daemon's incident history: each event is committed to the incident store, and then published."""
