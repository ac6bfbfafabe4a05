"""Models that turn token sequences into scores, and the losses on their margins."""
