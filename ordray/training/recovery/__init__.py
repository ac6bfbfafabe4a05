"""Checkpoints, retries and stop signals: what lets a run resume after a fault or an interruption."""
