"""How a projection is minimised."""
