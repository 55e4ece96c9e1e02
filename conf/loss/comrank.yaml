_target_: mlcll.losses.comrank.ComRank
threshold: 0.5
