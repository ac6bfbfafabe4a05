"""One run, from its inputs to its stored results."""
