_target_: next_observation.NextObservation
weight: 1.0
