"""The command to run after each decision. It reads the same data and cache, and writes beside the work just done."""
