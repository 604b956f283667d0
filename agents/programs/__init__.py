"""Tensor code that is recorded once, then replayed or compiled."""
