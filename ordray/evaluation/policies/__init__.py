"""Comparing policies by their answers to the same prompts."""
