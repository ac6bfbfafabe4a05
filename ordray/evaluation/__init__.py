"""Held-out results, and the decisions that follow from them."""
