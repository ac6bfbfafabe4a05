"""From texts to token sequences."""
