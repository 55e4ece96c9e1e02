_target_: mlcll.losses.comrank.ComRank
rule: minmax
threshold: 0.5
