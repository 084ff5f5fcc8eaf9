"""Aggregates values into one row per interval of event time, by joining them or as waveform statistics."""

from streamdet.aggregation.intervals import IntervalAggregator, IntervalState, count_derived_fields

__all__ = ["IntervalAggregator", "IntervalState", "count_derived_fields"]
