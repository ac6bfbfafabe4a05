"""Preference data: reading it, splitting it and turning it into tokens."""
