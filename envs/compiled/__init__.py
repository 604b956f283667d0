"""Environments whose steps run in numba."""
