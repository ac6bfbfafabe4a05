"""The commands' work, on Ray."""
