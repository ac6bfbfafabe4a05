"""Finding the files that a path names and reading them as rows. Nothing here knows what a column means."""
