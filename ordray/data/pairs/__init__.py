"""From records to pairs: each pair once, with the labels and votes of every row that lists it."""
