"""Durations and timestamps.

Messages (`epoch`), table columns (`column_parser`) and log lines (`line_parser`) each have a parser. They
share the epoch unit rule in `epoch`, the date rules in `calendar` and the UTC offsets in `zones`.
"""
