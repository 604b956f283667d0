"""Learning from a finite model, without sampling."""
