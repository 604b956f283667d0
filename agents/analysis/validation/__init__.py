"""Holds a pair's sampled gradient against exact ground truth."""
