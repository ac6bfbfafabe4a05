"""Starting a Ray cluster or joining one, and what its nodes have."""
