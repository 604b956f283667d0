"""The one training loop, and the wiring of its parts."""
