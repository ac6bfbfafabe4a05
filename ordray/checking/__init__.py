"""Edits that make an answer no better, and how often a reward model prefers them."""
