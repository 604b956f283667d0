"""Makes the plain training code faster. Nothing outside this package knows how."""
