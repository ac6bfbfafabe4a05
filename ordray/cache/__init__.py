"""The cache that runs have in common: texts, tokens and frozen models' outputs, each named by its content."""
