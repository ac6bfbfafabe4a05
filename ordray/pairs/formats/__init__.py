"""From a path to rows: finding files and reading their formats. Nothing here knows what a column means."""
