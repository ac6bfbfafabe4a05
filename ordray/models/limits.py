"""Limits that running a model and planning its memory share. Planning must not wait for torch to import."""

LOGIT_ROWS = 1024
"""Maximum number of tokens whose logits are in memory at once."""
