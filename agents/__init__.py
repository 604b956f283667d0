"""Operators, and all that trains, evaluates and analyses policies with them."""
