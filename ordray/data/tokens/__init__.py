"""Tokenization of pairs: chat templates, truncation and stored token shards."""
