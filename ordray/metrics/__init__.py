"""Metrics of a model's margins, and significance tests of their differences."""
