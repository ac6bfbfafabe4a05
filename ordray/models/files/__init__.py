"""Finding a model's files, loading its weights, and exporting it."""
