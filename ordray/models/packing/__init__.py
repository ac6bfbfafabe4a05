"""Running many sequences as one row without padding, wherever that gives the same results as padded batches."""
