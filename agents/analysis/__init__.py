"""What needs both the exact and the sampled path."""
