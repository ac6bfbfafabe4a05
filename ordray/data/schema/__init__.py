"""From a file's first rows to its schema, the rules by which all of its rows are read. Nothing here opens a file."""
