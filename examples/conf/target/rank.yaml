_target_: rank.RankTarget
sharpness: 1.0
