"""Reward models and DPO policies from ordinal feedback, on Ray."""
