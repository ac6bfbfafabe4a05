"""Conversion of rows, in any supported layout, into pairs with their labels and votes."""
