"""The HTTP server for rewards. `cluster.serve` runs it on Ray Serve."""
