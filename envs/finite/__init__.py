"""Environments whose dynamics are known in full."""
