"""Making and stepping environments, and their finite models."""
