"""The detector for logs: lines to events, events to templates, and template counts to scored rows."""

lazy from streamdet.logs.buckets import LogAggregator, LogState, ParsedLines
lazy from streamdet.logs.rate_model import LOG_FIELDS
lazy from streamdet.logs.templates import Template

__all__ = ["LOG_FIELDS", "LogAggregator", "LogState", "ParsedLines", "Template"]
