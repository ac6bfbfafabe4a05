"""The files in an output folder, whichever release wrote them."""
