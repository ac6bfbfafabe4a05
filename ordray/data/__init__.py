"""From files to rows, pairs and tokens."""
