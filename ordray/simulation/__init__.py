"""Checks of the theory on simulated data."""
