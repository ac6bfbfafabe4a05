"""The HTTP server for rewards. `cluster.ray_serve` runs it on Ray Serve."""
