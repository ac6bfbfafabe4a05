"""Which trials a sweep runs, what became of them, and which arm won."""
