target:
  alpha: {low: 0.05, high: 1.0, log: true}
