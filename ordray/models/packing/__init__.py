"""Running many sequences as one row without padding, wherever that gives the plain results."""
