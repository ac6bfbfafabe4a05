"""Checks of raters and their votes that need no model."""
