_target_: adaptive_kl.AdaptiveKL
target_kl: 0.003
