projection:
  clip: {low: 0.05, high: 0.4}
