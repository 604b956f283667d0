"""From experience to an evaluation of the policy: critics, returns and intrinsic rewards."""
