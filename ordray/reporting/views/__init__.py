"""The lines and tables in which the terminal shows each command's result."""
