"""How good margins are, and whether a difference is real."""
