"""The built-in example: generated pairs, a simulated crowd and their sweeps."""
