_target_: mlcll.losses.unbiased.MAE
rule: minmax
threshold: 0.8
