"""From probabilities and votes to labels."""
