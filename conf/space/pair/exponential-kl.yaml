target:
  beta: {low: 0.25, high: 16.0, log: true}
