"""From rows to records: what one row says of a pair, a vote or a response, read by its file's schema."""
