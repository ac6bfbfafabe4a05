"""Models that turn token sequences into scores."""
