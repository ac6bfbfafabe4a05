"""From rows, in whatever layout, to pairs with their labels and votes."""
