"""What a file's columns hold, going by their names and first cells, and what its words mean as labels."""
