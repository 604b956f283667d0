"""Where experience comes from: rollouts, whole episodes, replay and teachers."""
