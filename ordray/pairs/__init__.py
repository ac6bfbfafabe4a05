"""Preference data: reading it and splitting it."""
