"""From bytes to rows: finding the files that a path names, and reading each format. No column has a meaning yet."""
