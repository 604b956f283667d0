"""Policy-gradient methods as two swappable operators."""
