"""The files that a run writes beside its metrics, for people and for other tools."""
