"""Encoders, action heads, policies and critics."""
