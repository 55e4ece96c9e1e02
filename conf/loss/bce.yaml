_target_: mlcll.losses.unbiased.BCE
rule: minmax
threshold: 0.8
